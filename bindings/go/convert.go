package inlay

// #include <inlay.h>
import "C"

import (
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// cName copies a path, a key or a role, which C ends at the first NUL.
func cName(what, name string) (*C.char, error) {
	if strings.ContainsRune(name, 0) {
		return nil, newError(ErrInvalidArgument, "the %s %q holds a NUL", what, name)
	}
	return first[C.char](append([]byte(name), 0)), nil
}

// chars lends a string's bytes for one call, which copies them.
func chars(text string) *C.char {
	if text == "" {
		return nil
	}
	return (*C.char)(unsafe.Pointer(unsafe.StringData(text)))
}

// first points at a slice's elements as the C type E, which must have their layout.
func first[E, T any](values []T) *E {
	if len(values) == 0 {
		return nil
	}
	return (*E)(unsafe.Pointer(&values[0]))
}

// withTexts lends strings as C arrays. They are pinned because the array of pointers is itself Go memory.
func withTexts(texts []string, use func(pointers **C.char, lengths *C.size_t, count C.size_t)) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pointers, lengths := make([]*C.char, len(texts)), make([]C.size_t, len(texts))
	for i, text := range texts {
		pointers[i], lengths[i] = chars(text), C.size_t(len(text))
		if text != "" {
			pinner.Pin(pointers[i])
		}
	}
	use(first[*C.char](pointers), first[C.size_t](lengths), C.size_t(len(texts)))
}

// buffer is the `out, cap, len, error` that a C function ends with.
type buffer[E any] struct {
	out *E
	cap C.size_t
	len *C.size_t
	e   *C.il_error
}

// into lets a C function write to room, and returns the length that it reports.
func into[T, E, H any](o *object[H], room []T, function func(buffer[E])) (int, error) {
	var length C.size_t
	err := o.call(func(e *C.il_error) { function(buffer[E]{first[E](room), C.size_t(len(room)), &length, e}) })
	return int(length), err
}

// fill returns a C function's whole output. It asks until that fits, since a running job can make it grow meanwhile.
func fill[T, E, H any](o *object[H], guess int, function func(buffer[E])) ([]T, error) {
	for {
		room := make([]T, max(guess, 1))
		length, err := into(o, room, function)
		if err == nil {
			return room[:length], nil
		}
		if !errors.Is(err, ErrBufferTooSmall) {
			return nil, err
		}
		guess = length
	}
}

// drain returns all that a stream holds now.
func drain[T, E, H any](o *object[H], function func(buffer[E])) ([]T, error) {
	const leastRoom = 64
	var values []T
	for {
		grown := slices.Grow(values, leastRoom)
		length, err := into(o, grown[len(grown):cap(grown)], function)
		if err != nil || length == 0 {
			return values, err
		}
		values = grown[:len(grown)+length]
	}
}

func asString(bytes []byte, err error) (string, error) { return string(bytes), err }

// rows splits a matrix without copying it.
func rows(values []float32, width int) [][]float32 {
	return slices.Collect(slices.Chunk(values, max(width, 1)))
}

// nameOf falls back on the number, for a constant of a later library.
func nameOf[K ~int](value K, names map[K]string) string {
	if name, ok := names[value]; ok {
		return name
	}
	return strconv.Itoa(int(value))
}

// notNegative guards a number that C takes as unsigned.
func notNegative(what string, value int64) error {
	if value < 0 {
		return newError(ErrInvalidArgument, "the %s %d is negative", what, value)
	}
	return nil
}
