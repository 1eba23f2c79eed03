// Redlock runs a program under a distributed lock, as flock does on one machine.
// It also shows who holds which lock, frees one that is stuck, and checks the nodes.
//
//	redlock run [flags] NAME -- COMMAND [ARG...]
//	redlock list [flags] [PREFIX]
//	redlock inspect [flags] NAME
//	redlock revoke [flags] NAME
//	redlock trust [flags]
//	redlock check [flags]
//
// "redlock -h" lists the flags and the exit statuses. docs/command.md has the details.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlock/redlock"
)

// The exit statuses follow sysexits.h and the shell.
const (
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 70
	exitTaken       = 75
	exitUnsafe      = 78
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

func main() {
	keepQuitIgnored()
	actAsHelper()
	logging.Disable() // go-redis logs failed dials, which the lock's errors name anyway
	status, err := execute(os.Args[1:])
	if errors.Is(err, errInterrupted) {
		dieOfInterrupt()
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "redlock:", strings.TrimPrefix(err.Error(), "redlock: "))
	}
	os.Exit(status)
}

// verbs return the exit status, and what to say on standard error, if anything.
var verbs = map[string]func(*redlock.Redlock, *config) (int, error){
	"run": run, "list": list, "inspect": inspect, "revoke": revoke, "trust": trust, "check": check,
}

func execute(args []string) (int, error) {
	c, err := parseArgs(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(help)
		return 0, nil
	case errors.Is(err, errVersion):
		fmt.Println("redlock", version())
		return 0, nil
	case err != nil:
		return exitUsage, err
	}
	locks, err := redlock.Open(c.nodes, c.options...)
	if err != nil {
		return exitUsage, err
	}
	defer locks.Close() // gives the slower nodes time to get the release
	return verbs[c.verb](locks, c)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

func printText(text string) error {
	_, err := fmt.Println(text)
	return err
}

// statusOf returns the exit status for the result of a call to the library.
func statusOf(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, redlock.ErrInvalid):
		return exitUsage
	case errors.Is(err, redlock.ErrTaken):
		return exitTaken
	}
	return exitUnavailable
}
