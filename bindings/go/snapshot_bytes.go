package inlay

// #include <inlay.h>
import "C"

import (
	"bytes"
	"context"
	"io"
)

var _ interface {
	io.ReaderAt
	io.WriterTo
} = (*Snapshot)(nil)

// Size returns the number of the snapshot's bytes, which are those of its file. It doesn't make them.
func (s *Snapshot) Size() (int64, error) {
	var size C.uint64_t
	err := s.handle.call(func(e *C.il_error) { C.il_snapshot_size(s.handle.id, &size, e) })
	return int64(size), err
}

// Export makes the snapshot's bytes, and keeps them until it is closed. Without it the first [Snapshot.ReadAt] or
// [Snapshot.WriteTo] does that, as a blocking call that can't be cancelled.
func (s *Snapshot) Export(ctx context.Context, options ...JobOption) error {
	return errorOf(s.export(options).run(ctx))
}

// StartExport starts [Snapshot.Export] as a job.
func (s *Snapshot) StartExport(ctx context.Context, options ...JobOption) (*Job[Outcome], error) {
	return s.export(options).start(ctx)
}

func (s *Snapshot) export(options []JobOption) work[Outcome] {
	begin := func(o C.il_options, job *C.il_job, e *C.il_error) { C.il_snapshot_export_async(s.handle.id, o, job, e) }
	return work[Outcome]{
		runtime: s.runtime, uses: s, settings: gather(options), begin: begin, collect: (*jobState).outcome,
	}
}

// ReadAt implements [io.ReaderAt].
func (s *Snapshot) ReadAt(p []byte, offset int64) (int, error) {
	if err := notNegative("offset", offset); err != nil {
		return 0, err
	}
	n, err := into(&s.handle, p, func(b buffer[C.uint8_t]) {
		C.il_snapshot_read(s.handle.id, C.uint64_t(offset), b.out, b.cap, b.len, b.e)
	})
	if err != nil {
		if size, sizeErr := s.Size(); sizeErr != nil || offset <= size {
			return 0, err
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteTo implements [io.WriterTo]. [Runtime.ReadSnapshot] reads what it writes.
func (s *Snapshot) WriteTo(w io.Writer) (int64, error) {
	size, err := s.Size()
	if err != nil {
		return 0, err
	}
	return io.Copy(w, io.NewSectionReader(s, 0, size))
}

// ReadSnapshot reads a snapshot's bytes up to the reader's end, so limit one that holds more with [io.LimitReader].
// It takes memory for the bytes that come, whatever size they claim. They are checked when the snapshot is restored
// or saved. The context is heeded between reads.
func (r *Runtime) ReadSnapshot(ctx context.Context, reader io.Reader) (*Snapshot, error) {
	var all bytes.Buffer
	if _, err := all.ReadFrom(contextReader{ctx, reader}); err != nil {
		return nil, err
	}
	size := all.Len()
	var id C.il_snapshot
	err := r.handle.call(func(e *C.il_error) { C.il_snapshot_create(r.handle.id, C.uint64_t(size), &id, e) })
	snapshot, err := r.snapshot(id, err)
	if err != nil {
		return nil, err
	}
	err = snapshot.handle.call(func(e *C.il_error) {
		C.il_snapshot_write(id, 0, first[C.uint8_t](all.Bytes()), C.size_t(size), e)
	})
	if err != nil {
		snapshot.Close()
		return nil, err
	}
	return snapshot, nil
}

type contextReader struct {
	ctx    context.Context
	reader io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := contextError(r.ctx); err != nil {
		return 0, err
	}
	n, err := r.reader.Read(p)
	if err != nil && err != io.EOF {
		return n, wrapError(ErrIO, "the snapshot can't be read", err)
	}
	return n, err
}
