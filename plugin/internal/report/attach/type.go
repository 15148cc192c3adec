package attach

import (
	"cmp"
	"mime"
	"net/http"
	"path/filepath"
	"strings"
)

// reportTypes are those of data jobs that a machine's own table may lack.
var reportTypes = map[string]string{".csv": "text/csv", ".md": "text/markdown", ".log": "text/plain", ".txt": "text/plain"}

func contentType(path string, data []byte) string {
	extension := strings.ToLower(filepath.Ext(path))
	kind, _, _ := strings.Cut(cmp.Or(reportTypes[extension], mime.TypeByExtension(extension), http.DetectContentType(data)), ";")
	return kind
}
