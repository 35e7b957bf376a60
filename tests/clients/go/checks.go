package clients

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

// patience is long, for a busy machine: a passing test never waits it out.
const patience = 45 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if !reflect.DeepEqual(want, got) {
		t.Fatalf("want %v, got %v", want, got)
	}
}

// failsWith looks at the text, because the client's errors have no field for the code.
func failsWith(t *testing.T, text string, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q, got %v", text, err)
	}
}

func awaitEqual[T any](t *testing.T, want T, get func() T) {
	t.Helper()
	deadline := time.Now().Add(patience)
	got := get()
	for !reflect.DeepEqual(want, got) && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
		got = get()
	}
	equal(t, want, got)
}
