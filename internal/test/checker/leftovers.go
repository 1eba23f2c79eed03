package checker

import (
	"reflect"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/redlock/redlock"
)

// IsLock reports whether key stands for a hold, so that a release must remove it.
func IsLock(key string) bool {
	_, kind, isCompanion := strings.Cut(key, ":redlock:")
	return !isCompanion || strings.HasPrefix(kind, "readers{") || strings.HasPrefix(kind, "slot:")
}

// IsRecord reports whether key is meant to outlive its hold: a fence's counter, a ticket's
// receipt or one of the restart guard's records.
func IsRecord(key string) bool {
	return strings.Contains(key, ":redlock:fence{") || strings.Contains(key, ":redlock:adopted:") ||
		strings.HasSuffix(key, ":redlock:founders") || strings.HasSuffix(key, ":redlock:server")
}

// LibraryGoroutines returns the stacks of the goroutines that run in the library
// or were started by it.
func LibraryGoroutines() (stacks []string) {
	library := reflect.TypeFor[redlock.Mutex]().PkgPath()
	inLibrary := func(line string) bool {
		rest, ok := strings.CutPrefix(strings.TrimPrefix(line, "created by "), library)
		return ok && !strings.HasPrefix(rest, "/internal/test/") && !strings.HasPrefix(rest, "/redlocktest")
	}
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2) // a Builder does not fail
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if slices.ContainsFunc(strings.Split(stack, "\n"), inLibrary) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}
