package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"unsafe"
)

// Plan is the memory that a model would take on one back end. It leaves out the tokenizer.
type Plan struct {
	Context             int   // The tokens that SessionBytes is for.
	Window              int   // The tokens that sliding-window layers see, or 0 if there are none.
	WeightBytes         int64 // Taken at load.
	ActivationBytes     int64 // Taken at load too, and shared by all sessions.
	KVBytesPerToken     int64 // The keys and values that a session keeps for good.
	WindowBytesPerToken int64 // Those that it keeps only within the window.
	StateBytes          int64 // One copy of the recurrent state.
	SessionBytes        int64 // The most that one session of Context tokens holds while it runs.
}

// PlanModel says what a model would take on [BackendCPU] or [BackendGPU], without loading it. Its config.json alone is
// enough.
func PlanModel(path string, backend Backend, options ...PlanOption) (Plan, error) {
	name, err := cName("path", path)
	if err = cmp.Or(errOldLibrary, err); err != nil {
		return Plan{}, err
	}
	code, ok := backends[backend]
	if !ok {
		return Plan{}, newError(ErrInvalidArgument, "a plan is for the back end cpu or gpu, not %q", backend)
	}
	var plan C.il_plan
	plan.struct_size = C.uint32_t(unsafe.Sizeof(plan))
	settings := gather(options)
	loan := settings.borrow()
	err = loan.end(settings.use(func(o C.il_options) error {
		return call(func(e *C.il_error) { C.il_model_plan(name, code, o, &plan, e) })
	}))
	return Plan{
		Context:             int(plan.context),
		Window:              int(plan.window),
		WeightBytes:         int64(plan.weight_bytes),
		ActivationBytes:     int64(plan.activation_bytes),
		KVBytesPerToken:     int64(plan.kv_bytes_per_token),
		WindowBytesPerToken: int64(plan.window_bytes_per_token),
		StateBytes:          int64(plan.state_bytes),
		SessionBytes:        int64(plan.session_bytes),
	}, err
}
