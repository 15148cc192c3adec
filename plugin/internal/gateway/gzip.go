package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
)

// A packed answer keeps its bytes. The broker unpacks it only to search it, and passes each piece on once all that it
// unpacks to is known to hold no echo.

// maxHeldGzipBytes bounds what waits for that.
const maxHeldGzipBytes = 4 << 20

var errPackedEcho = errors.New("its packed answer holds an echo of the key")

// hideInGzip packs an answer anew if its first piece has an echo. A later echo ends the answer with an error.
func hideInGzip(response *http.Response, all echoes) error {
	g := &checkedGzip{source: bufio.NewReaderSize(response.Body, bufferBytes), plain: stream{echoes: all}}
	if _, err := g.source.Peek(1); err != nil { // It has no body after all.
		return nil //nolint:nilerr // The body's next Read has the error.
	}
	if g.check(); !errors.Is(g.err, errPackedEcho) {
		response.Body = limited{response.Body, g}
		return nil
	}
	unpacked, err := gzip.NewReader(io.MultiReader(&g.held, g.source))
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	packer, hidden := gzip.NewWriter(&packed), stream{echoes: all}
	response.Body = filterBody(limited{response.Body, unpacked}, func(piece []byte, isLast bool) []byte {
		packed.Reset()
		_, _ = packer.Write(hidden.next(piece, isLast)) // A buffer takes everything.
		if _ = packer.Flush(); isLast {
			_ = packer.Close()
		}
		return packed.Bytes()
	})
	response.ContentLength = -1
	response.Header.Del("Content-Length")
	return nil
}

// checkedGzip reads a gzip stream as it is, up to the first echo in what that unpacks to.
type checkedGzip struct {
	source   *bufio.Reader
	unpacker *gzip.Reader
	// held is what the unpacker has consumed. Its first safe bytes may be passed on.
	held  bytes.Buffer
	safe  int
	plain stream
	piece []byte
	err   error
}

func (g *checkedGzip) Read(p []byte) (int, error) {
	if g.safe == 0 && g.err == nil {
		g.check()
	}
	if g.safe == 0 {
		return 0, g.err
	}
	n, _ := g.held.Read(p[:min(len(p), g.safe)])
	g.safe -= n
	return n, nil
}

// check unpacks until the text so far does not end as an echo begins.
func (g *checkedGzip) check() {
	if g.unpacker == nil {
		g.piece = make([]byte, 2*bufferBytes) // More than the unpacker ever has ready.
		g.unpacker, g.err = gzip.NewReader(consumed{g})
	}
	for g.err == nil {
		var n int
		n, g.err = g.unpacker.Read(g.piece)
		isEnd := errors.Is(g.err, io.EOF)
		if g.plain.next(g.piece[:n], isEnd); !g.plain.hasFound && (g.plain.held > 0 || g.err != nil && !isEnd) {
			continue
		}
		// The file's name and comment are not packed.
		if g.plain.hasFound || g.plain.echoes.hide(bytes.Clone(g.held.Bytes())) {
			g.err = errPackedEcho
		} else {
			g.safe = g.held.Len()
		}
		return
	}
}

// consumed notes each byte that the unpacker takes. With ReadByte, that takes no more than it needs.
type consumed struct{ *checkedGzip }

func (c consumed) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	c.held.Write(p[:n])
	return n, cmp.Or(err, c.overflow())
}

func (c consumed) ReadByte() (byte, error) {
	b, err := c.source.ReadByte()
	if err != nil {
		return 0, err
	}
	c.held.WriteByte(b)
	return b, c.overflow()
}

func (c consumed) overflow() error {
	if c.held.Len() > maxHeldGzipBytes {
		return errors.New("its packed answer cannot be searched for an echo of the key")
	}
	return nil
}
