package main

import (
	"syscall"
	"time"
	"unsafe"
)

// The command and the watcher exchange these messages, in this order:
//
//	watcher: its readiness
//	command: an assignment, and then any number of orders
//	watcher: an outcome, when the job has ended

type readiness struct {
	Failure string // why it cannot watch
}

type assignment struct {
	Program  program
	Deadline instant // when to kill the job
}

// order has one of Deadline, Terminate and Signal.
type order struct {
	Deadline   instant
	Terminate  bool           // the lock is lost, so the whole job gets TERM
	Signal     syscall.Signal // the command got this
	GroupHasIt bool           // and so did the rest of its process group
}

type outcome struct {
	Status       int
	Overdue      bool   // the watcher killed the job
	StartFailure string // why the program never ran
}

// instant is a reading of CLOCK_MONOTONIC, which all processes share. A duration would
// not do, since its sender could be stopped just before it sends it.
type instant time.Duration

func now() instant {
	const monotonic = 1
	var t syscall.Timespec
	_, _, _ = syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, monotonic, uintptr(unsafe.Pointer(&t)), 0)
	return instant(t.Nano())
}

// instantOf errs on the early side if this process is paused between the two clocks.
func instantOf(t time.Time) instant { return now() + instant(time.Until(t)) }

func (i instant) left() time.Duration { return time.Duration(i - now()) }
