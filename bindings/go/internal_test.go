package inlay

import (
	"errors"
	"math"
	"strings"
	"testing"
)

func TestOnlyAnOlderLibraryIsRefused(t *testing.T) {
	if err := checkABI(0); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "ABI version 0") {
		t.Errorf("an older library gave %v", err)
	}
	if err := checkABI(math.MaxUint32); err != nil {
		t.Errorf("a later library gave %v", err)
	}
}

func TestFillAsksAgainWhileTheSizeGrows(t *testing.T) {
	needed := 3
	values, err := fill[byte](new(object[int]), 1, func(b buffer[byte]) {
		if needed < 6 {
			needed++
		}
		if int(b.cap) < needed {
			b.e.status = 3
		}
		for *b.len = 0; int(*b.len) < needed; {
			*b.len++
		}
	})
	if len(values) != 6 || err != nil {
		t.Errorf("got %d values and %v", len(values), err)
	}
}

func TestAnUnknownBackendKeepsItsNumber(t *testing.T) {
	if got := backendOf(9); got != "9" {
		t.Errorf("got %q", got)
	}
}
