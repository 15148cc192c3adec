// Package filter changes a response's body while it is read.
package filter

import "io"

// Body returns what next makes of the pieces of body. What next returns must stay valid until its next call.
func Body(body io.ReadCloser, next func(piece []byte, isLast bool) []byte) io.ReadCloser {
	return &filtered{ReadCloser: body, next: next}
}

type filtered struct {
	io.ReadCloser
	next   func(piece []byte, isLast bool) []byte
	unread []byte
	err    error
}

func (b *filtered) Read(p []byte) (n int, err error) {
	for len(b.unread) == 0 && b.err == nil {
		n, b.err = b.ReadCloser.Read(p)
		b.unread = b.next(p[:n], b.err == io.EOF) //nolint:errorlint // A reader returns it bare.
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n = copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}
