package inlay

// #include <inlay.h>
import "C"

import (
	"errors"
	"runtime"
	"sync"
)

// object owns a C handle. The library never reuses one and refuses a stale one, so calls need no lock against close.
type object[H any] struct {
	id      H
	release func() error
	cleanup runtime.Cleanup
	closed  sync.Once
}

// own takes charge of a handle. release must not refer to the object, or that would never be collected.
func (o *object[H]) own(id H, release func(H, *C.il_error)) {
	o.id = id
	o.release = func() error { return call(func(e *C.il_error) { release(id, e) }) }
	// A release can wait for threads, which must not hold up the program's other cleanups.
	o.cleanup = runtime.AddCleanup(o, func(release func() error) { go release() }, o.release)
}

// call keeps the cleanup from running while the function uses the handle.
func (o *object[H]) call(function func(*C.il_error)) error {
	defer runtime.KeepAlive(o)
	return call(function)
}

func (o *object[H]) close() (err error) {
	o.closed.Do(func() {
		if o.release != nil {
			o.cleanup.Stop()
			err = o.release()
		}
	})
	return unlessClosed(err)
}

// unlessClosed drops the error of an object that is gone already, as it is after its runtime.
func unlessClosed(err error) error {
	if errors.Is(err, ErrInvalidHandle) {
		return nil
	}
	return err
}
