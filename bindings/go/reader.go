package inlay

// #include <inlay.h>
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime/cgo"
	"unsafe"
)

type sourceReader struct {
	reader io.ReaderAt
	lender *lender
}

//export inlayReadSource
func inlayReadSource(user unsafe.Pointer, offset C.uint64_t, buffer unsafe.Pointer, size C.size_t) C.int64_t {
	r := (*cgo.Handle)(user).Value().(*sourceReader)
	if err := readContained(r.reader, unsafe.Slice((*byte)(buffer), size), int64(offset)); err != nil {
		r.lender.failure.Store(&err)
		return -1
	}
	return C.int64_t(size)
}

// readContained fills p on a goroutine of its own, because neither a panic nor runtime.Goexit may unwind through C.
func readContained(reader io.ReaderAt, p []byte, offset int64) error {
	result := make(chan error)
	go func() {
		err := errors.New("the reader ended its goroutine")
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("the reader panicked: %v", value)
			}
			result <- err
		}()
		if n, readErr := reader.ReadAt(p, offset); n == len(p) {
			err = nil
		} else {
			err = cmp.Or(readErr, io.ErrUnexpectedEOF)
		}
	}()
	return <-result
}

// fsFile opens a file at its first read. It needs no lock: reads take turns, and it is closed only between loads.
type fsFile struct {
	fsys   fs.FS
	name   string
	file   fs.File
	reader io.ReaderAt
}

func (f *fsFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.reader == nil {
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	return f.reader.ReadAt(p, offset)
}

func (f *fsFile) open() error {
	file, err := f.fsys.Open(f.name)
	if err != nil {
		return err
	}
	if reader, ok := file.(io.ReaderAt); ok {
		f.file, f.reader = file, reader
		return nil
	}
	// A load reads out of order, and most bytes twice.
	defer file.Close()
	data, err := io.ReadAll(file)
	if err == nil {
		f.reader = bytes.NewReader(data)
	}
	return err
}

func (f *fsFile) close() {
	if f.file != nil {
		f.file.Close()
	}
	f.file, f.reader = nil, nil
}
