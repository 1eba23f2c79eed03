//go:build !linux

package testenv

import "time"

// alarm uses Go's timers, which on macOS and the BSDs can wait for less than a millisecond.
type alarm struct{}

func (*alarm) wait(due time.Time) { time.Sleep(time.Until(due)) }

func (*alarm) close() {}
