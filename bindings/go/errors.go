package inlay

// #include <inlay.h>
import "C"

import (
	"context"
	"fmt"
)

// Status is the kind of a failure, to be tested with [errors.Is]. Later libraries may add more.
type Status int

// The statuses.
const (
	// ErrInvalidArgument says that an argument or an option is wrong.
	ErrInvalidArgument Status = C.IL_ERR_INVALID_ARGUMENT
	// ErrInvalidHandle says that the object, or its runtime, was closed.
	ErrInvalidHandle Status = C.IL_ERR_INVALID_HANDLE
	// ErrBufferTooSmall is the C library's request for a larger buffer, which this package meets itself.
	ErrBufferTooSmall Status = C.IL_ERR_BUFFER_TOO_SMALL
	// ErrIO says that a file can't be read or written.
	ErrIO Status = C.IL_ERR_IO
	// ErrBadModel says that a model's files are damaged or contradict each other.
	ErrBadModel Status = C.IL_ERR_BAD_MODEL
	// ErrUnsupported says that the input is valid, but this library can't run it.
	ErrUnsupported Status = C.IL_ERR_UNSUPPORTED
	// ErrOutOfMemory says that host or device memory ran out.
	ErrOutOfMemory Status = C.IL_ERR_OUT_OF_MEMORY
	// ErrContextFull says that there is no room for the tokens.
	ErrContextFull Status = C.IL_ERR_CONTEXT_FULL
	// ErrBusy says that the session is running another job.
	ErrBusy Status = C.IL_ERR_BUSY
	// ErrCancelled says that the job was cancelled.
	ErrCancelled Status = C.IL_ERR_CANCELLED
	// ErrNoDevice says that no GPU fits the request.
	ErrNoDevice Status = C.IL_ERR_NO_DEVICE
	// ErrDeviceLost says that the GPU stopped working. A session's tokens can still be read.
	ErrDeviceLost Status = C.IL_ERR_DEVICE_LOST
	// ErrBadSnapshot says that a snapshot is damaged.
	ErrBadSnapshot Status = C.IL_ERR_BAD_SNAPSHOT
	// ErrWrongModel says that a snapshot or a LoRA adapter belongs to another model, or that a draft model has another
	// tokenizer.
	ErrWrongModel Status = C.IL_ERR_WRONG_MODEL
	// ErrInternal is a bug in the library.
	ErrInternal Status = C.IL_ERR_INTERNAL
)

// Error returns the name of the C constant, such as "IL_ERR_BUSY".
func (s Status) Error() string { return C.GoString(C.il_status_name(C.il_status(s))) }

// Error is why a call failed.
type Error struct {
	Status  Status
	Message string // The cause and the cure. It is for people, and may change.

	causes []error
}

// Error returns the status's name and the message.
func (e *Error) Error() string { return fmt.Sprintf("inlay: %v: %s", e.Status, e.Message) }

// Unwrap returns the status, and then any Go errors behind it, such as a context's or a reader's.
func (e *Error) Unwrap() []error { return append([]error{e.Status}, e.causes...) }

func newError(status Status, format string, args ...any) *Error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func wrapError(status Status, what string, cause error) *Error {
	return &Error{Status: status, Message: what + ": " + cause.Error(), causes: []error{cause}}
}

// contextError is nil until the context is done.
func contextError(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	cause := context.Cause(ctx)
	return &Error{Status: ErrCancelled, Message: cause.Error(), causes: []error{ctx.Err(), cause}}
}

// call gives a C function an il_error of its own, so that it doesn't matter which thread runs the goroutine.
func call(function func(*C.il_error)) error {
	var e C.il_error
	function(&e)
	if e.status == C.IL_OK {
		return nil
	}
	return &Error{Status: Status(e.status), Message: C.GoString(&e.message[0])}
}
