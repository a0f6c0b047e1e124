package inlay

import (
	"errors"
	"runtime"
	"runtime/cgo"
	"sync"
	"sync/atomic"
)

// lender holds the Go memory that C borrows through a source, until that is closed and no load uses it.
type lender struct {
	mu       sync.Mutex
	pinner   runtime.Pinner
	readers  []cgo.Handle
	loads    int
	isClosed bool
	// failure is the last error of a reader. C can only be told that there was one.
	failure atomic.Pointer[error]
}

func (l *lender) close() {
	l.update(func() { l.isClosed = true })
}

// update makes a change, and then lets go of what is no longer needed.
func (l *lender) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change(); l.loads > 0 {
		return
	}
	for _, handle := range l.readers {
		if file, ok := handle.Value().(*sourceReader).reader.(*fsFile); ok {
			file.close()
		}
		if l.isClosed {
			handle.Delete()
		}
	}
	if l.isClosed {
		l.readers = nil
		l.pinner.Unpin()
	}
}

// loan is one load's hold on the sources among its options, each with the failure that it had before.
type loan map[*lender]*error

func (s settings) borrow() loan {
	held := loan{}
	for _, value := range s {
		if source, ok := value.(*Source); ok && source != nil && source.lender != nil {
			held[source.lender] = source.lender.failure.Load()
		}
	}
	for lender := range held {
		lender.update(func() { lender.loads++ })
	}
	return held
}

// end is called once C has stopped reading. It returns the load's error, with the reader's if that was the cause.
func (l loan) end(err error) error {
	for lender, before := range l {
		var failed *Error
		if cause := lender.failure.Load(); cause != before && errors.As(err, &failed) && failed.Status == ErrIO {
			err = wrapError(ErrIO, failed.Message, *cause)
		}
		lender.update(func() { lender.loads-- })
	}
	return err
}
