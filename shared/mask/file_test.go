package mask

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"os/exec"
	"testing"
)

func TestSecretIsFoundInPackedFiles(t *testing.T) {
	const secret = "made-up-Pw4471é"
	for _, pack := range []string{
		"cat f", "gzip < f", "gzip < f | gzip", "tar c f", "gzip f; tar cz f.gz", "iconv -f UTF-8 -t UTF-16 f", "iconv -f UTF-8 -t UTF-16 f | gzip",
		`python3 -c 'import bz2, sys; sys.stdout.buffer.write(bz2.compress(open("f", "rb").read()))'`,
		"zip a f; cat a", "zip a f; zip b a; cat b", "zip a f; tar cz a", "(cat f; seq 9999) | gzip | head -c 2000",
	} {
		for content, want := range map[string]error{secret: errSecret, "nothing of the kind": nil} {
			cmd := exec.Command("sh", "-ec", `zip() { python3 -m zipfile -c "$@"; }; (seq 300; echo "password=$0") > f; `+pack,
				content)
			cmd.Dir = t.TempDir()
			data, err := cmd.Output()
			if got := New(secret).CheckFile(data); err != nil || !errors.Is(got, want) {
				t.Errorf("%s of %q gave %v (%v)", pack, content, got, err)
			}
		}
	}
	if New("made-up-value").CheckFile([]byte("\x00m\x00a\x00d\x00e\x00-\x00u\x00p\x00-\x00v\x00a\x00l\x00u\x00e")) == nil {
		t.Error("UTF-16 without a byte order mark passed")
	}
}

func zipped(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return packed.Bytes()
}

func TestArchivePastTheBoundIsRefused(t *testing.T) {
	var declared bytes.Buffer
	archive := zip.NewWriter(&declared)
	_, _ = archive.CreateRaw(&zip.FileHeader{Name: "huge", UncompressedSize64: 1 << 40})
	_ = archive.Close()
	deep := []byte("text")
	for range maxLayers + 1 {
		deep = zipped(deep)
	}
	m := New("made-up-value")
	for _, data := range [][]byte{declared.Bytes(), deep} {
		if err := m.CheckFile(data); !errors.Is(err, errUnsearchable) {
			t.Errorf("%.20q gave %v", data, err)
		}
	}
	search := fileSearch{masker: m, inBinary: m, budget: 1 << 20}
	if err := search.bytes(bytes.Repeat(zipped(make([]byte, 1<<20)), 1000), 0); !errors.Is(err, errUnsearchable) ||
		search.budget < -4*pieceBytes {
		t.Errorf("a gigabyte of zeros gave %v, %d bytes past the bound", err, -search.budget)
	}
}

func FuzzCheckFile(f *testing.F) {
	f.Add(zipped([]byte("made-up-value")))
	f.Add([]byte("PK\x03\x04"))
	f.Add([]byte("\xff\xfem\x00"))
	m := New("made-up-value", "Zq81HvT0pLw4Xc7RbN2yUe5s", "4917")
	f.Fuzz(func(t *testing.T, data []byte) {
		if m.CheckFile(append(data, " made-up-value"...)) == nil {
			t.Fatalf("a secret after %q was missed", data)
		}
	})
}
