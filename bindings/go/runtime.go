package inlay

// #include <inlay.h>
import "C"

import (
	"math"
	"time"
)

// Runtime owns the threads and the device. One serves any number of models.
type Runtime struct {
	handle  object[C.il_runtime]
	watcher watcher
}

// NewRuntime opens the device and starts the threads. It blocks while the graphics drivers load, unless the back end
// is [BackendCPU].
func NewRuntime(options ...RuntimeOption) (*Runtime, error) {
	if errOldLibrary != nil {
		return nil, errOldLibrary
	}
	r := new(Runtime)
	var id C.il_runtime
	err := r.handle.callWith(gather(options), func(o C.il_options, e *C.il_error) { C.il_runtime_create(o, &id, e) })
	if err != nil {
		return nil, err
	}
	r.handle.own(id, func(id C.il_runtime, e *C.il_error) { C.il_runtime_release(id, e) })
	return r, nil
}

// Step works on the runtime's jobs for about this long, and returns how many have not ended. Under [DriveManual], call
// it once a frame. It returns early rather than wait for the GPU. The jobs that it ended are done when it returns.
func (r *Runtime) Step(budget time.Duration) (jobsLeft int, err error) {
	microseconds := C.uint32_t(min(max(budget.Microseconds(), 0), math.MaxUint32))
	var left C.uint32_t
	err = r.handle.call(func(e *C.il_error) { C.il_runtime_step(r.handle.id, microseconds, &left, e) })
	r.watcher.poll()
	return int(left), err
}

// Pause stops all work until [Runtime.Resume]. Once it returns, nothing more is sent to the GPU. Jobs can still be
// started and cancelled. Snapshots can still be saved, except full ones on a GPU.
func (r *Runtime) Pause() error {
	return r.handle.call(func(e *C.il_error) { C.il_runtime_pause(r.handle.id, e) })
}

// Resume undoes any number of calls to [Runtime.Pause].
func (r *Runtime) Resume() error {
	return r.handle.call(func(e *C.il_error) { C.il_runtime_resume(r.handle.id, e) })
}

// ReadLog returns the lines that were logged since the last call: which device each model runs on and why, and
// warnings. The last 64 KiB are kept.
func (r *Runtime) ReadLog() (string, error) {
	return asString(drain[byte](&r.handle, func(b buffer[C.char]) {
		C.il_runtime_read_log(r.handle.id, b.out, b.cap, b.len, b.e)
	}))
}

// MemoryBytes returns the memory that counts towards [WithMemoryLimit].
func (r *Runtime) MemoryBytes() (int64, error) {
	var bytes C.uint64_t
	err := r.handle.call(func(e *C.il_error) { C.il_runtime_memory_bytes(r.handle.id, &bytes, e) })
	return int64(bytes), err
}

// Close cancels the runtime's jobs, joins its threads, and closes all that was made from it. Calls that are waiting
// for its jobs return [ErrInvalidHandle].
func (r *Runtime) Close() error {
	err := r.handle.close()
	r.watcher.poll()
	return err
}
