package inlay

// #include <inlay.h>
import "C"

import (
	"slices"
	"sync"
)

// watcher lets any number of goroutines wait for a runtime's jobs on channels. It takes one thread while there are
// jobs, and never does their work.
type watcher struct {
	mu        sync.Mutex
	jobs      []*jobState
	isRunning bool
	news      chan struct{}
}

// watch keeps the job, and so its runtime, alive until the job has ended.
func (w *watcher) watch(job *jobState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// The goroutine may have slept through the end of this job already.
	if job.poll() {
		return
	}
	w.jobs = append(w.jobs, job)
	if !w.isRunning {
		w.isRunning = true
		go w.run(&job.runtime.handle)
	}
}

func (w *watcher) run(runtime *object[C.il_runtime]) {
	var seen C.uint64_t
	for w.goesOn() {
		// This fails only once the runtime is closed, and then the poll ends every job.
		_ = runtime.call(func(e *C.il_error) { C.il_runtime_watch(runtime.id, -1, &seen, e) })
		w.poll()
	}
}

func (w *watcher) goesOn() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isRunning = len(w.jobs) > 0
	return w.isRunning
}

// poll lets go of the jobs that have ended, and wakes the readers of the others.
func (w *watcher) poll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = slices.DeleteFunc(w.jobs, (*jobState).poll)
	if w.news != nil {
		close(w.news)
		w.news = nil
	}
}

// nextNews is closed when any job may have more output. Take it before reading, so that nothing falls in between.
func (w *watcher) nextNews() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.news == nil {
		w.news = make(chan struct{})
	}
	return w.news
}
