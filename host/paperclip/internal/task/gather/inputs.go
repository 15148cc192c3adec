package gather

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// attachment is a file in Paperclip, and where it is put.
type attachment struct {
	shared.Input
	id, sha256 string
	size       int64
}

// list returns a task's matching files, newest first. A file that an agent has attached again is there once.
func (f *Fetcher) list(ctx context.Context, taskID string) (files []attachment, err error) {
	if f.Settings.Inputs == nil {
		return nil, nil
	}
	var rows []gjson.Result
	err = retry(ctx, 0, func(ctx context.Context) error {
		list, err := f.Task.Get(ctx, "issues", taskID, "attachments")
		rows = list.Array()
		return err
	})
	slices.SortStableFunc(rows, func(a, b gjson.Result) int { return b.Get("createdAt").Time().Compare(a.Get("createdAt").Time()) })
	seen := map[[2]string]bool{}
	for _, row := range rows {
		name, agent := strings.Clone(row.Get("originalFilename").Str), row.Get("createdByAgentId").Str
		if f.Settings.TakesInput(name) && !seen[[2]string{name, agent}] {
			files = append(files, attachment{shared.Input{Name: name}, strings.Clone(row.Get("id").Str), strings.Clone(row.Get("sha256").Str), row.Get("byteSize").Int()})
		}
		seen[[2]string{name, agent}] = agent != ""
	}
	return files, err
}

// downloadAll gives each file its path. That has nothing of the file's name in it.
func (f *Fetcher) downloadAll(ctx context.Context, lists [][]attachment) error {
	var all []*attachment
	var total int64
	for _, list := range lists {
		for i := range list {
			list[i].Path = filepath.Join(f.Claim.InputsDir(), strconv.Itoa(len(all)))
			all, total = append(all, &list[i]), total+list[i].size
		}
	}
	if total > shared.MaxInputBytes || len(all) > shared.MaxInputFiles {
		return fmt.Errorf("they are %d files of %d MiB, and a run may have %d of 2 GiB together; narrow inputs", len(all), total>>20, shared.MaxInputFiles)
	}
	return forEach(ctx, len(all), func(ctx context.Context, i int) error {
		if err := retry(ctx, api.TimeToUpload(all[i].size), func(ctx context.Context) error { return f.download(ctx, *all[i]) }); err != nil {
			return fmt.Errorf("%.200q: %w", all[i].Name, err)
		}
		return nil
	})
}

func (f *Fetcher) download(ctx context.Context, file attachment) error {
	to, err := os.OpenFile(file.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	sum := sha256.New()
	err = errors.Join(f.Task.Download(ctx, io.MultiWriter(to, sum), file.size, "attachments", file.id, "content"), to.Close())
	if err == nil && file.sha256 != "" && hex.EncodeToString(sum.Sum(nil)) != file.sha256 {
		return api.Transient(errors.New("its content is not what Paperclip lists"))
	}
	return err
}

func inputsOf(files []attachment) (inputs []shared.Input) {
	for _, file := range files {
		inputs = append(inputs, file.Input)
	}
	return inputs
}
