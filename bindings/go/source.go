package inlay

// #include <inlay.h>
// extern int64_t inlayReadSource(void *user, uint64_t offset, void *buffer, size_t size);
import "C"

import (
	"cmp"
	"io"
	"io/fs"
	"runtime/cgo"
	"unsafe"
)

// Source is a set of named files that stands in for the file system, so that a model inside an archive or the program
// itself needs no copy on disk. It belongs to no runtime.
//
// Names are paths with "/" between their parts. Give the source to a load by [WithSource]. The load's path then names
// a file or a folder in it, and "" names all of it. What was added stays alive until the source is closed and every
// job that was given it has ended.
type Source struct {
	handle object[C.il_source]
	lender *lender
}

// NewSource makes an empty source.
func NewSource() (*Source, error) {
	if errOldLibrary != nil {
		return nil, errOldLibrary
	}
	var id C.il_source
	if err := call(func(e *C.il_error) { C.il_source_create(&id, e) }); err != nil {
		return nil, err
	}
	lender := new(lender)
	s := &Source{lender: lender}
	s.handle.own(id, func(id C.il_source, e *C.il_error) {
		C.il_source_release(id, e)
		lender.close()
	})
	return s, nil
}

// AddBytes adds a file that is in memory. The bytes are not copied, and must not change while a load runs.
func (s *Source) AddBytes(name string, data []byte) error {
	return s.add(name, nil, func(key *C.char, e *C.il_error) {
		if len(data) == 0 {
			C.il_source_add_memory(s.handle.id, key, nil, 0, e)
			return
		}
		s.lender.pinner.Pin(&data[0])
		// Written so, cgo checks only the slice for pointers, and not a struct that it may lie in.
		C.il_source_add_memory(s.handle.id, key, unsafe.Pointer(&data[0]), C.size_t(len(data)), e)
	})
}

// AddFileRange adds a file that is size bytes of the file at path, from offset on. The loads open it.
func (s *Source) AddFileRange(name, path string, offset, size int64) error {
	file, err := cName("path", path)
	err = cmp.Or(err, notNegative("offset", offset), notNegative("size", size))
	return s.add(name, err, func(key *C.char, e *C.il_error) {
		C.il_source_add_range(s.handle.id, key, file, C.uint64_t(offset), C.uint64_t(size), e)
	})
}

// AddReaderAt adds a file of size bytes that the reader gives. A source's readers are called one at a time, on
// goroutines of their own, and must not call this package. Cancelling a load waits for a read that has begun. A
// reader's error or panic fails the load with [ErrIO], which wraps it.
func (s *Source) AddReaderAt(name string, reader io.ReaderAt, size int64) error {
	return s.add(name, notNegative("size", size), func(key *C.char, e *C.il_error) {
		user := cgo.NewHandle(&sourceReader{reader, s.lender})
		s.lender.pinner.Pin(&user)
		s.lender.readers = append(s.lender.readers, user)
		read := C.il_reader(C.inlayReadSource)
		C.il_source_add_reader(s.handle.id, key, C.uint64_t(size), read, unsafe.Pointer(&user), e)
	})
}

// AddFS adds every regular file of a file system, such as an [embed.FS], under its own path. A file is open only while
// a load needs it. One that is no [io.ReaderAt], such as a zip's, is held in memory meanwhile.
func (s *Source) AddFS(fsys fs.FS) error {
	return fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			// Not the entry's own facts: a model in Hugging Face's cache is a folder of links.
			info, err = fs.Stat(fsys, name)
		}
		if err != nil {
			return wrapError(ErrIO, "the file system can't be listed", err)
		}
		if !info.Mode().IsRegular() {
			return nil
		}
		return s.AddReaderAt(name, &fsFile{fsys: fsys, name: name}, info.Size())
	})
}

// add runs the function under the lender's lock, so that nothing is pinned after the last chance to unpin it.
func (s *Source) add(name string, argumentErr error, function func(*C.char, *C.il_error)) error {
	key, err := cName("name", name)
	if err = cmp.Or(err, argumentErr); err != nil {
		return err
	}
	if s.lender != nil {
		s.lender.mu.Lock()
		defer s.lender.mu.Unlock()
	}
	if s.lender == nil || s.lender.isClosed {
		return newError(ErrInvalidHandle, "the source is closed, or was not made by NewSource")
	}
	return s.handle.call(func(e *C.il_error) { function(key, e) })
}

func (s *Source) handleID() C.uint64_t {
	if s == nil {
		return 0
	}
	return s.handle.id.id
}

// Close releases the source. Jobs that were given it go on.
func (s *Source) Close() error { return s.handle.close() }
