package transport

import (
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// codec is gRPC's protobuf codec with other buffers; the bytes on the wire are the same. The stock one takes a buffer
// of 1 MiB, and clears it, for every message over 32 KiB.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(message any) (mem.BufferSlice, error) {
	size := proto.Size(message.(proto.Message))
	buffer := buffers.Get(size)
	if _, err := (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*buffer)[:0],
		message.(proto.Message)); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, &buffers)}, nil
}

func (codec) Unmarshal(data mem.BufferSlice, target any) error {
	if r, ok := target.(*response); ok {
		return r.unmarshal(data)
	}
	buffer := data.MaterializeToBuffer(&buffers)
	defer buffer.Free()
	return proto.Unmarshal(buffer.ReadOnlyData(), target.(proto.Message))
}

// response receives the messages of one run into one buffer. Output stays there until the next message replaces it.
type response struct {
	*pb.ExecuteResponse
	buffer []byte
}

// The numbers of ExecuteResponse's output fields.
const stdoutField, stderrField = 3, 4

func (r *response) unmarshal(data mem.BufferSlice) error {
	r.ExecuteResponse, r.buffer = &pb.ExecuteResponse{}, r.buffer[:0]
	for _, part := range data {
		r.buffer = append(r.buffer, part.ReadOnlyData()...)
	}
	if field, kind, tagLen := protowire.ConsumeTag(r.buffer); tagLen > 0 && kind == protowire.BytesType {
		switch output, valueLen := protowire.ConsumeBytes(r.buffer[tagLen:]); {
		case tagLen+valueLen != len(r.buffer):
		case field == stdoutField:
			r.Kind = &pb.ExecuteResponse_Stdout{Stdout: output}
			return nil
		case field == stderrField:
			r.Kind = &pb.ExecuteResponse_Stderr{Stderr: output}
			return nil
		}
	}
	return proto.Unmarshal(r.buffer, r.ExecuteResponse)
}

// bufferPool keeps the buffers of output and of ordinary requests.
type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

const smallestPooled, largestPooled = 8 << 10, 320 << 10

func (p *bufferPool) Get(size int) *[]byte {
	if size < smallestPooled || size > largestPooled {
		return new(make([]byte, size))
	}
	buffer, reused := p.pool.Get().(*[]byte)
	if !reused || cap(*buffer) < size {
		buffer = new(make([]byte, size, min(size+size/4, largestPooled)))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

func (p *bufferPool) Put(buffer *[]byte) {
	if cap(*buffer) >= smallestPooled && cap(*buffer) <= largestPooled {
		p.pool.Put(buffer)
	}
}
