package inlay

// #cgo pkg-config: inlay
// #include <inlay.h>
import "C"

import "unsafe"

// Version returns the version of the C library, such as "0.1.0".
func Version() string { return C.GoString(C.il_version()) }

// errOldLibrary is returned by each call that needs no object, and so stands before all the others.
var errOldLibrary = checkABI(uint32(C.il_abi_version()))

func checkABI(found uint32) error {
	if found >= C.IL_ABI_VERSION {
		return nil
	}
	return newError(ErrUnsupported, "libinlay %s has ABI version %d, and this program needs %d: install a later one",
		Version(), found, C.IL_ABI_VERSION)
}

// AdapterKind is a sort of GPU. Later libraries may add more.
type AdapterKind int

// The sorts of GPU.
const (
	AdapterDiscrete   AdapterKind = C.IL_ADAPTER_DISCRETE   // It has its own memory.
	AdapterIntegrated AdapterKind = C.IL_ADAPTER_INTEGRATED // It shares the CPU's memory.
	AdapterOther      AdapterKind = C.IL_ADAPTER_OTHER      // It is virtual, or of an unknown sort.
	AdapterSoftware   AdapterKind = C.IL_ADAPTER_SOFTWARE   // It runs on the CPU. BackendAuto never takes one.
)

// String returns a word such as "discrete".
func (k AdapterKind) String() string {
	return nameOf(k, map[AdapterKind]string{
		AdapterDiscrete: "discrete", AdapterIntegrated: "integrated",
		AdapterOther: "other", AdapterSoftware: "software",
	})
}

// Adapter describes a GPU.
type Adapter struct {
	Name string // Its name and graphics API.
	Kind AdapterKind
}

// Adapters lists this machine's GPUs, best first. It blocks while the graphics drivers load.
func Adapters() ([]Adapter, error) {
	if errOldLibrary != nil {
		return nil, errOldLibrary
	}
	var count C.size_t
	if err := call(func(e *C.il_error) { C.il_adapter_count(&count, e) }); err != nil {
		return nil, err
	}
	adapters := make([]Adapter, count)
	for i := range adapters {
		var info C.il_adapter_info
		info.struct_size = C.uint32_t(unsafe.Sizeof(info))
		if err := call(func(e *C.il_error) { C.il_adapter_describe(C.size_t(i), &info, e) }); err != nil {
			return nil, err
		}
		adapters[i] = Adapter{Name: C.GoString(&info.name[0]), Kind: AdapterKind(info.kind)}
	}
	return adapters, nil
}
