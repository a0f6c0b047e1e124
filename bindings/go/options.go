package inlay

// #include <inlay.h>
import "C"

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"runtime"
	"slices"
)

// WithOption sets a key by its name, for a library that is newer than this package. The value is a bool, an integer,
// a float, a string, a []string, a [json.RawMessage], a [*Source], a [*LoRA] or a [*Model]. The call that takes it
// checks it.
func WithOption(key string, value any) Option { return setting{key, value} }

type option interface{ addTo(settings) }

// setting is every kind of option. The With functions narrow it to the calls that take its key.
type setting struct {
	key   string
	value any
}

func (s setting) addTo(all settings) { all[s.key] = s.value }

// settings are the options of one call.
type settings map[string]any

func gather[O option](options []O) settings {
	all := settings{}
	for _, o := range options {
		if any(o) != nil {
			o.addTo(all)
		}
	}
	return all
}

// badDocument stands for a value that has no JSON, until a call can return the error.
type badDocument struct{ cause error }

func document(value any) any {
	text, err := toJSON(value)
	if err != nil {
		return badDocument{err}
	}
	return text
}

// use gives the settings to a function as an il_options.
func (s settings) use(function func(C.il_options) error) error {
	// The handles among them must outlive the call.
	defer runtime.KeepAlive(s)
	var options C.il_options
	if len(s) == 0 {
		return function(options)
	}
	if err := call(func(e *C.il_error) { C.il_options_create(&options, e) }); err != nil {
		return err
	}
	defer C.il_options_release(options, nil)
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if err := set(options, key, s[key]); err != nil {
			return err
		}
	}
	return function(options)
}

// callWith calls a C function of an object with these settings.
func (o *object[H]) callWith(s settings, function func(C.il_options, *C.il_error)) error {
	return s.use(func(options C.il_options) error {
		return o.call(func(e *C.il_error) { function(options, e) })
	})
}

// fillWith is fill for a C function that takes options.
func fillWith[T, E, H any](o *object[H], s settings, guess int, function func(C.il_options, buffer[E])) ([]T, error) {
	var values []T
	err := s.use(func(options C.il_options) (err error) {
		values, err = fill[T](o, guess, func(b buffer[E]) { function(options, b) })
		return err
	})
	return values, err
}

func set(options C.il_options, name string, value any) error {
	key, err := cName("key", name)
	if err != nil {
		return err
	}
	switch v := plain(value).(type) {
	case int64:
		return call(func(e *C.il_error) { C.il_options_set_int(options, key, C.int64_t(v), e) })
	case float64:
		return call(func(e *C.il_error) { C.il_options_set_float(options, key, C.double(v), e) })
	case string:
		return call(func(e *C.il_error) { C.il_options_set_text(options, key, chars(v), C.size_t(len(v)), e) })
	case json.RawMessage:
		return call(func(e *C.il_error) { C.il_options_set_json(options, key, first[C.char](v), C.size_t(len(v)), e) })
	case interface{ handleID() C.uint64_t }:
		return call(func(e *C.il_error) { C.il_options_set_handle(options, key, v.handleID(), e) })
	case []string:
		if len(v) == 0 {
			return set(options, name, json.RawMessage("[]"))
		}
		for _, text := range v {
			add := func(e *C.il_error) { C.il_options_add_text(options, key, chars(text), C.size_t(len(text)), e) }
			if err := call(add); err != nil {
				return err
			}
		}
		return nil
	case badDocument:
		return wrapError(ErrInvalidArgument, "option `"+name+"` has no JSON", v.cause)
	default:
		return newError(ErrInvalidArgument, "option `%s` can't be the %T %v", name, value, value)
	}
}

// plain turns a scalar of any type into an int64, a float64 or a string.
func plain(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool && v.Bool():
		return int64(1)
	case v.Kind() == reflect.Bool:
		return int64(0)
	case v.CanInt():
		return v.Int()
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint())
	case v.CanFloat():
		return v.Float()
	case v.Kind() == reflect.String:
		return v.String()
	}
	return value
}
