package inlay_test

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"weak"

	"inlay"
)

const shard = "model-00002-of-00002.safetensors"

func newSource(t *testing.T) *inlay.Source { return closeAfter(t, must(inlay.NewSource())) }

func llamaFiles() fstest.MapFS {
	files := fstest.MapFS{}
	for _, entry := range must(os.ReadDir(llamaPath)) {
		files[entry.Name()] = &fstest.MapFile{Data: must(os.ReadFile(filepath.Join(llamaPath, entry.Name())))}
	}
	return files
}

type readerFunc func([]byte, int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// guardedSource holds tiny-llama, and calls guard before each read of one shard. An error of guard fails the read.
func guardedSource(guard func() error) *inlay.Source {
	source, files := must(inlay.NewSource()), llamaFiles()
	reader := bytes.NewReader(files[shard].Data)
	delete(files, shard)
	check(source.AddFS(files))
	check(source.AddReaderAt(shard, readerFunc(func(p []byte, offset int64) (int, error) {
		if err := guard(); err != nil {
			return 0, err
		}
		return reader.ReadAt(p, offset)
	}), reader.Size()))
	return source
}

func isLlama(t *testing.T, model *inlay.Model) {
	t.Helper()
	near(t, must(prompted(t, model).Logits())[0], goldLogits)
}

func TestBytesRangesAndReadersMakeAModel(t *testing.T) {
	source, files, pak := newSource(t), llamaFiles(), filepath.Join(t.TempDir(), "pak")
	check(os.WriteFile(pak, append([]byte("pak"), files[shard].Data...), 0o600))
	for name, file := range files {
		switch size := int64(len(file.Data)); name {
		case shard:
			check(source.AddFileRange("npc/"+name, pak, 3, size))
		case "config.json":
			check(source.AddReaderAt("npc/"+name, bytes.NewReader(file.Data), size))
		default:
			check(source.AddBytes("npc/"+name, file.Data))
		}
	}
	model := must(newRuntime(t).LoadModel(t.Context(), "npc", exact, inlay.WithSource(source)))
	isLlama(t, model)
	plan := must(inlay.PlanModel("npc", inlay.BackendCPU, exact, inlay.WithSource(source)))
	equal(t, plan, must(inlay.PlanModel(llamaPath, inlay.BackendCPU, exact)))

	besidePointer := &struct {
		pointer *int
		data    [16]byte
	}{pointer: new(int)}
	check(source.AddBytes("field", besidePointer.data[:]))
	check(source.AddBytes("empty", nil))
	refused(t, source.AddBytes("empty", nil), "already")
	refused(t, source.AddFileRange("range", pak, -1, 1), "negative")
	refused(t, source.AddReaderAt("reader", bytes.NewReader(nil), -1), "negative")
}

func TestFileSystemsMakeAModel(t *testing.T) {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	check(errors.Join(writer.AddFS(os.DirFS(llamaPath)), writer.Close()))
	links := t.TempDir()
	for name := range llamaFiles() {
		check(os.Symlink(must(filepath.Abs(filepath.Join(llamaPath, name))), filepath.Join(links, name)))
	}
	zipped := must(zip.NewReader(bytes.NewReader(archive.Bytes()), int64(archive.Len())))
	for _, fsys := range []fs.FS{zipped, os.DirFS(links)} {
		source := newSource(t)
		check(source.AddFS(fsys))
		isLlama(t, must(newRuntime(t).LoadModel(t.Context(), "", exact, inlay.WithSource(source))))
	}
	fails(t, newSource(t).AddFS(os.DirFS(filepath.Join(links, "none"))), inlay.ErrIO, fs.ErrNotExist)
}

type countingFS struct {
	fs.FS
	open atomic.Int32
}

type countedFile struct {
	fs.File
	io.ReaderAt
	open *atomic.Int32
}

func (c *countingFS) Open(name string) (fs.File, error) {
	file, err := c.FS.Open(name)
	if reader, ok := file.(io.ReaderAt); ok {
		c.open.Add(1)
		return countedFile{file, reader, &c.open}, nil
	}
	return file, err
}

func (f countedFile) Close() error {
	f.open.Add(-1)
	return f.File.Close()
}

func TestFilesAreOpenOnlyDuringALoad(t *testing.T) {
	source, fsys := newSource(t), &countingFS{FS: llamaFiles()}
	check(source.AddFS(fsys))
	for range 2 {
		equal(t, fsys.open.Load(), 0)
		isLlama(t, must(newRuntime(t).LoadModel(t.Context(), "", exact, inlay.WithSource(source))))
	}
}

func TestAReaderThatFailsFailsOnlyTheLoad(t *testing.T) {
	rt, cause := newRuntime(t), errors.New("the pak is torn")
	loadWith := func(guard func() error) error {
		err := errorOf(rt.LoadModel(t.Context(), "", inlay.WithSource(closeAfter(t, guardedSource(guard)))))
		fails(t, err, inlay.ErrIO)
		holds(t, err.Error(), shard)
		return err
	}
	fails(t, loadWith(func() error { return cause }), cause)
	holds(t, loadWith(func() error { panic("boom") }).Error(), "panicked: boom")
	holds(t, loadWith(func() error { runtime.Goexit(); return nil }).Error(), "ended its goroutine")
	isLlama(t, load(t, rt, "tiny-llama"))
}

func TestALoadKeepsWhatItBorrowedAndNoLonger(t *testing.T) {
	rt, source := newRuntime(t, manual), must(inlay.NewSource())
	var borrowed weak.Pointer[byte]
	for name, file := range llamaFiles() {
		if name == shard {
			borrowed = weak.Make(&file.Data[0])
			check(source.AddBytes(name, file.Data))
		} else {
			check(source.AddReaderAt(name, bytes.NewReader(file.Data), int64(len(file.Data))))
		}
	}
	job := must(rt.StartLoadModel(t.Context(), "", exact, inlay.WithSource(source)))
	check(source.Close())
	runtime.GC()
	equal(t, borrowed.Value() != nil, true)
	stepUntil(rt, func() bool { return isDone(job) })
	isLlama(t, must(job.Wait()))
	eventually(func() bool { return borrowed.Value() == nil })
	runtime.KeepAlive(source)
}

func TestTheCollectorFreesAForgottenSource(t *testing.T) {
	source, data := must(inlay.NewSource()), make([]byte, 1024)
	borrowed := weak.Make(&data[0])
	check(source.AddBytes("bytes", data))
	check(source.AddReaderAt("reader", bytes.NewReader(data), 1024))
	eventually(func() bool { return borrowed.Value() == nil })
}

func TestALoadThatIsStoppedOutlastsTheReadThatHasBegun(t *testing.T) {
	for _, want := range []error{context.Canceled, inlay.ErrInvalidHandle} {
		reading, proceed := make(chan struct{}), make(chan struct{})
		begin := sync.OnceFunc(func() { close(reading) })
		source := guardedSource(func() error { begin(); <-proceed; return nil })
		rt := newRuntime(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		job := must(rt.StartLoadModel(ctx, "", inlay.WithSource(source)))
		check(source.Close())
		<-reading
		// The load can then only end by being stopped.
		check(job.Pause())
		if want == context.Canceled {
			cancel()
			eventually(func() bool { return stacksHold("il_job_cancel") })
		} else {
			go rt.Close()
			eventually(func() bool { return stacksHold("il_runtime_release") })
		}
		equal(t, isDone(job), false)
		close(proceed)
		fails(t, errorOf(job.Wait()), want)
	}
}
