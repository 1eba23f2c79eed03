package main

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// endingSignals end the wait for the lock. Later they are passed on, like all of passedSignals.
var endingSignals = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}

func asksToEnd(sig os.Signal) bool { return slices.Contains(endingSignals, sig) }

// stopsJob reports whether, after sig, the program's end is the whole job's even with status 0.
// HUP and QUIT do not, since many programs take them as an order to reload or to dump their stacks.
func stopsJob(sig os.Signal) bool { return sig == syscall.SIGTERM || sig == syscall.SIGINT }

// catch leaves ignored signals alone, as HUP is under nohup, so that the program inherits that.
func catch(c chan<- os.Signal, signals ...os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
}

// keepQuitIgnored serves a script that starts the command with &, and so with INT and
// QUIT ignored. Go's runtime keeps the first, and leaves no trace of the second.
func keepQuitIgnored() {
	if signal.Ignored(syscall.SIGINT) {
		signal.Ignore(syscall.SIGQUIT)
	}
}

func exitStatus(s syscall.WaitStatus) int {
	if s.Signaled() {
		return exitSignal + int(s.Signal())
	}
	return s.ExitStatus()
}
