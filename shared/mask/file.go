package mask

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxUnpackedBytes, maxLayers = 256 << 20, 6
	// A zip inside another archive must be in memory to be read.
	maxInnerZipBytes = 16 << 20
	// entryCost is what a file of an archive counts for, however small it is.
	entryCost = 4 << 10
)

var (
	errSecret       = errors.New("it holds a secret")
	errUnsearchable = errors.New(
		"it unpacks to more than can be searched for secrets: 256 MiB in all of at most 6 layers, with inner zip files of 16 MiB",
	)
)

// CheckFile says why a file must not be passed on. It looks into UTF-16, gzip, bzip2, zip and tar.
func (m *Masker) CheckFile(data []byte) error {
	if m.isEmpty() {
		return nil
	}
	// In so much data, a short part of a secret can be there by chance. So can a word, unless the data is text.
	whole := *m
	if m.pieces != nil {
		long := *m.pieces()
		long.needsLength = true
		whole.pieces = func() *pieces { return &long }
	}
	inBinary := whole
	inBinary.words = nil
	s := fileSearch{masker: &whole, inBinary: &inBinary, budget: maxUnpackedBytes + int64(len(data))}
	return s.bytes(data, 0)
}

type fileSearch struct {
	masker, inBinary *Masker
	budget           int64
	// spare has readers that no layer is using.
	spare []*bufio.Reader
}

var zipMagic = []byte("PK\x03\x04")

func (s *fileSearch) bytes(data []byte, layer int) error {
	if archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data))); archive != nil &&
		(err == nil || errors.Is(err, zip.ErrInsecurePath)) {
		if err := s.zip(archive, layer+1); err != nil {
			return err
		}
	}
	return s.layers(bytes.NewReader(data), layer, false)
}

func (s *fileSearch) zip(archive *zip.Reader, layer int) error {
	left := uint64(max(s.budget, 0))
	for _, file := range archive.File {
		if file.UncompressedSize64 > left {
			return errUnsearchable
		}
		left -= file.UncompressedSize64
	}
	for _, file := range archive.File {
		content, err := file.Open()
		if err != nil { // What this cannot read is hidden from most readers too.
			continue
		}
		err = s.layers(content, layer, true)
		_ = content.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// layers searches content, and what it unpacks to.
func (s *fileSearch) layers(content io.Reader, layer int, opensZip bool) error {
	s.budget -= entryCost
	if layer > maxLayers || s.budget < 0 {
		return errUnsearchable
	}
	scanned := &scanner{source: content, search: s, text: s.masker.Stream(), narrowed: s.inBinary.Stream()}
	in := s.reader(scanned)
	defer func() { s.spare = append(s.spare, in) }()
	if err := s.unpack(in, layer, opensZip); err != nil {
		return err
	}
	_, _ = in.WriteTo(io.Discard) // A damaged archive is searched as far as it goes.
	return scanned.verdict()
}

func (s *fileSearch) reader(source io.Reader) *bufio.Reader {
	if len(s.spare) == 0 {
		return bufio.NewReaderSize(source, pieceBytes)
	}
	in := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	in.Reset(source)
	return in
}

func (s *fileSearch) unpack(in *bufio.Reader, layer int, opensZip bool) error {
	const tarMagicAt = 257
	head, _ := in.Peek(tarMagicAt + len("ustar"))
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b"):
		if content, err := gzip.NewReader(in); err == nil {
			return s.layers(content, layer+1, true)
		}
	case starts("BZh"):
		return s.layers(bzip2.NewReader(in), layer+1, true)
	case starts("\xff\xfe"), starts("\xfe\xff"):
		return s.layers(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), layer+1, false)
	case opensZip && bytes.HasPrefix(head, zipMagic):
		data, _ := io.ReadAll(io.LimitReader(in, maxInnerZipBytes+1))
		if len(data) > maxInnerZipBytes {
			return errUnsearchable
		}
		s.budget += int64(len(data)) // It is about to be counted again.
		return s.bytes(data, layer)
	case len(head) > tarMagicAt && string(head[tarMagicAt:]) == "ustar":
		for archive := tar.NewReader(in); ; {
			if header, _ := archive.Next(); header == nil {
				break
			}
			if err := s.layers(archive, layer+1, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanner searches what is read through it.
type scanner struct {
	source io.Reader
	search *fileSearch
	// narrowed gets the bytes without NUL, which is how ASCII stands in UTF-16 without a byte order mark.
	text, narrowed *Stream
	buffer         []byte
}

func (c *scanner) Read(p []byte) (int, error) {
	if c.text.masked || c.narrowed.masked || c.search.budget < 0 {
		return 0, io.EOF
	}
	n, err := c.source.Read(p)
	c.search.budget -= int64(n)
	zeros := bytes.Count(p[:n], []byte{0})
	c.text.masker = c.search.masker
	if zeros > 0 {
		c.text.masker = c.search.inBinary
	}
	c.text.Next(p[:n])
	if zeros > 0 && zeros < n {
		c.buffer = c.buffer[:0]
		for _, b := range p[:n] {
			if b != 0 {
				c.buffer = append(c.buffer, b)
			}
		}
		c.narrowed.Next(c.buffer)
	}
	return n, err
}

func (c *scanner) verdict() error {
	c.text.Flush()
	c.narrowed.Flush()
	switch {
	case c.text.masked || c.narrowed.masked:
		return errSecret
	case c.search.budget < 0:
		return errUnsearchable
	default:
		return nil
	}
}
