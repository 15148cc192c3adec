package resolve

import (
	"bytes"
	"cmp"
	"encoding/json"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// runContext holds the top-level members of the request's context.
type runContext map[string]gjson.Result

func (c runContext) instructions() string {
	return c["connectionInstructions"].Get("text").Str
}

// jsonObject returns the document if it is an object, or nil.
func jsonObject(name string, document []byte) ([]byte, *fault.Fault) {
	document = bytes.TrimSpace(document)
	if len(document) == 0 || string(document) == "null" {
		return nil, nil
	}
	// gjson validates several times faster, but only encoding/json bounds its recursion.
	valid := gjson.ValidBytes
	if len(document) > 64<<10 {
		valid = json.Valid
	}
	if document[0] != '{' || !valid(document) {
		return nil, fault.New(shared.CodeInvalidConfig, "The request's %s is not a JSON object.", name)
	}
	return document, nil
}

// documents are the request's context and session. Each is nil if it is absent.
type documents struct {
	context, session []byte
	members          runContext
}

func readContext(in Input) (documents, *fault.Fault) {
	context, badContext := jsonObject("context", in.Context)
	session, badSession := jsonObject("session", in.Session)
	// ParseBytes would copy it. Nothing changes a request during its run.
	members := gjson.Parse(unsafe.String(unsafe.SliceData(context), len(context))).Map()
	return documents{context, session, members}, cmp.Or(badContext, badSession)
}
