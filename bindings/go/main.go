// Several goroutines chat on one model, and stream their answers. Usage: chat CHAT_MODEL_FOLDER
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../../include
#cgo LDFLAGS: -linlay
#include <stdlib.h>
#include "inlay.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"unsafe"
)

var questions = []string{
	"What is the capital of France?",
	"What is the capital of Italy?",
	"What is the capital of Japan?",
}

// The zero handle is "none", which as options means all defaults.
var defaults C.il_options

// call gives each call its own il_error, so it doesn't matter which thread runs the goroutine.
func call(function func(*C.il_error) C.il_status) error {
	var e C.il_error
	if function(&e) == C.IL_OK {
		return nil
	}
	return fmt.Errorf("%s: %s", C.GoString(C.il_status_name(e.status)), C.GoString(&e.message[0]))
}

func setInt(options C.il_options, key string, value int64) error {
	cKey := C.CString(key)
	defer C.free(unsafe.Pointer(cKey))
	return call(func(e *C.il_error) C.il_status { return C.il_options_set_int(options, cKey, C.int64_t(value), e) })
}

func load(runtime C.il_runtime, folder string) (model C.il_model, err error) {
	path := C.CString(folder)
	defer C.free(unsafe.Pointer(path))
	err = call(func(e *C.il_error) C.il_status { return C.il_model_load(runtime, path, defaults, &model, e) })
	return model, err
}

func say(session C.il_session, words string, options C.il_options) (job C.il_job, err error) {
	role := C.CString("user")
	defer C.free(unsafe.Pointer(role))
	// The library copies text before it returns, so Go's own bytes will do.
	text := (*C.char)(unsafe.Pointer(unsafe.StringData(words)))
	err = call(func(e *C.il_error) C.il_status {
		return C.il_say(session, role, text, C.size_t(len(words)), options, &job, e)
	})
	return job, err
}

// stream sends a job's text as it comes. Each piece is whole UTF-8 characters.
func stream(job C.il_job, pieces chan<- string) error {
	var text [256]C.char
	var length C.size_t
	var done C.int32_t
	wait := func(e *C.il_error) C.il_status { return C.il_job_wait_output(job, -1, &done, e) }
	read := func(e *C.il_error) C.il_status {
		return C.il_job_read_text(job, &text[0], C.size_t(len(text)), &length, e)
	}
	for done == 0 {
		if err := call(wait); err != nil {
			return err
		}
		for {
			if err := call(read); err != nil {
				return err
			}
			if length == 0 {
				break
			}
			pieces <- C.GoStringN(&text[0], C.int(length))
		}
	}
	return nil
}

// chat answers in a session of its own. The library batches the sessions that run at the same time.
func chat(model C.il_model, question string, options C.il_options, pieces chan<- string) error {
	defer close(pieces)
	var session C.il_session
	err := call(func(e *C.il_error) C.il_status { return C.il_session_create(model, defaults, &session, e) })
	if err != nil {
		return err
	}
	defer C.il_session_release(session, nil)

	job, err := say(session, question, options)
	if err != nil {
		return err
	}
	defer C.il_job_release(job, nil)
	return stream(job, pieces)
}

func run(folder string) error {
	var runtime C.il_runtime
	if err := call(func(e *C.il_error) C.il_status { return C.il_runtime_create(defaults, &runtime, e) }); err != nil {
		return err
	}
	// This releases the model too.
	defer C.il_runtime_release(runtime, nil)
	model, err := load(runtime, folder)
	if err != nil {
		return err
	}

	var options C.il_options
	if err := call(func(e *C.il_error) C.il_status { return C.il_options_create(&options, e) }); err != nil {
		return err
	}
	defer C.il_options_release(options, nil)
	if err := errors.Join(setInt(options, "max_tokens", 24), setInt(options, "temperature", 0)); err != nil {
		return err
	}

	outcomes := make(chan error, len(questions))
	answers := make([]chan string, len(questions))
	for i, question := range questions {
		answers[i] = make(chan string)
		go func(question string, pieces chan<- string) {
			outcomes <- chat(model, question, options, pieces)
		}(question, answers[i])
	}

	// One answer is printed at a time. The others go on meanwhile, since a job keeps its unread text.
	for i, question := range questions {
		fmt.Println(">", question)
		for piece := range answers[i] {
			fmt.Print(piece)
		}
		fmt.Println()
	}
	for range questions {
		err = errors.Join(err, <-outcomes)
	}
	return err
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage:", os.Args[0], "CHAT_MODEL_FOLDER")
		os.Exit(1)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
