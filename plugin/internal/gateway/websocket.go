package gateway

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

// The bits of a frame's first two bytes, and the lengths that announce a longer one (RFC 6455, section 5.2).
const (
	finalBit, reservedBits, controlBit, opcodeBits = 0x80, 0x70, 0x08, 0x0f
	maskedBit, twoByteLength, eightByteLength      = 0x80, 126, 127
)

// webSocket hides echoes in a server's messages. It knows where each ends, so that it holds nothing of one back. A long
// message is passed on in fragments.
type webSocket struct {
	io.WriteCloser
	from *bufio.Reader
	stream
	// head is the first byte of the frame that is being read, of which left bytes are to come.
	head          byte
	left          uint64
	piece, framed []byte
	unread        []byte
}

func newWebSocket(conn io.ReadWriteCloser, all echoes) *webSocket {
	return &webSocket{
		WriteCloser: conn,
		from:        bufio.NewReader(conn),
		stream:      stream{echoes: all},
		piece:       make([]byte, bufferBytes),
	}
}

func (w *webSocket) Read(p []byte) (n int, err error) {
	if len(w.unread) == 0 {
		if err := w.nextFrame(); err != nil {
			return 0, err
		}
	}
	n = copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *webSocket) nextFrame() error {
	if w.left == 0 {
		if err := w.readHeader(); err != nil {
			return err
		}
	}
	payload := w.piece[:min(w.left, uint64(len(w.piece)))]
	if _, err := io.ReadFull(w.from, payload); err != nil {
		return err
	}
	head := w.head
	w.left -= uint64(len(payload))
	if w.left > 0 {
		head, w.head = head&^finalBit, head&^opcodeBits
	}
	if head&controlBit != 0 { // It may come between the fragments of a message.
		w.echoes.hide(payload)
	} else {
		payload = w.next(payload, head&finalBit != 0)
	}
	w.framed = append(w.framed[:0], head)
	switch {
	case len(payload) < twoByteLength:
		w.framed = append(w.framed, byte(len(payload)))
	case len(payload) < 1<<16:
		w.framed = binary.BigEndian.AppendUint16(append(w.framed, twoByteLength), uint16(len(payload)))
	default:
		w.framed = binary.BigEndian.AppendUint64(append(w.framed, eightByteLength), uint64(len(payload)))
	}
	w.framed = append(w.framed, payload...)
	w.unread = w.framed
	return nil
}

func (w *webSocket) readHeader() error {
	var start [2]byte
	if _, err := io.ReadFull(w.from, start[:]); err != nil {
		return err
	}
	if start[0]&reservedBits != 0 || start[1]&maskedBit != 0 || start[0]&controlBit != 0 && start[1] >= twoByteLength {
		return errors.New("the server sent a frame that is packed, masked or too long")
	}
	var length [8]byte
	size := map[byte]int{twoByteLength: 2, eightByteLength: 8}[start[1]]
	length[7] = start[1]
	_, err := io.ReadFull(w.from, length[8-size:])
	w.head, w.left = start[0], binary.BigEndian.Uint64(length[:])
	return err
}
