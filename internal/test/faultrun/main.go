// Command faultrun injects faults into five real Redis masters with replicas, several
// client processes and the links between them, records every hold, and checks the record:
//
//	go run ./internal/test/faultrun [-duration 45s] [-seed N] [-expire-early | -no-guard | -hide-failovers] [-v]
//
// The clients have the default restart guard. Mutexes, multi-name locks, readers,
// permits, leaders and handoffs share the same names, and some holds are revoked.
// The run fails if a writer overlaps with a writer or a reader, if a semaphore has
// more holders than permits, if a ticket is adopted twice, if fences do not rise in
// the order of the holds on every name, if a store that checks fences loses an
// update, or if a call returns an error that it should not. It fails if a hold under
// KeepAlive or Lead is lost although nobody revoked it, its process ran and a majority
// with its token was reachable throughout. Once the faults stop, every client must get
// every lock again, and nothing may be left but records that expire. A run also fails
// if it proved too little: too few holds of some kind, no contention, a kind of fault
// that never took effect, or no late write for the store to refuse.
//
// With -expire-early, nodes drop keys before their time, as after a clock jump.
// With -no-guard, nodes restart under clients that have no restart guard. With
// -hide-failovers, a promoted replica shows the clients its predecessor's run ID, so
// the guard has only its uptime to go by. All three are outside the algorithm's
// assumptions, so the run must find holds that overlap, and every other check must
// still pass.
//
// The seed fixes the order, targets and lengths of the faults, but not how they
// interleave with the clients. The run needs Linux, redis-server or the server
// that REDLOCK_TEST_SERVER names, and a wall clock that is not stepped meanwhile,
// since keys expire by it. All clients share that clock. The run keeps some fence
// counters ahead of it, as a client with a fast clock would.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

const (
	nodeCount   = 5
	majority    = nodeCount/2 + 1
	minority    = nodeCount - majority
	clientCount = 4

	// The workers in each client.
	hotWorkers = 3  // on the hot names, all the time
	crowdSize  = 64 // on all names, as many as the machine can carry
	keepers    = 4  // with holds of several TTLs

	// The restart guard rounds up to whole seconds. A TTL just under one leaves it
	// the least slack.
	ttl         = 900 * time.Millisecond
	nodeTimeout = 200 * time.Millisecond
	// Kept holds have the library's default for this TTL, so that a round trip can
	// be above their node timeout and still far below their validity.
	keptTimeout = 50 * time.Millisecond

	// patience bounds each wait for something that must happen.
	patience = 30 * time.Second
	// overtime bounds how much longer than asked a run goes on if too little has happened.
	overtime = 3 * time.Minute
	// Every hold stays in memory, at some 100 bytes.
	maxDuration = time.Hour
)

// mode says which assumption a run breaks, if any. It is spelled like its flag.
type mode string

const (
	asPromised    mode = ""
	expireEarly   mode = "-expire-early"
	noGuard       mode = "-no-guard"
	hideFailovers mode = "-hide-failovers"
)

type options struct {
	duration time.Duration
	seed     uint64
	mode     mode
	verbose  bool
}

func main() {
	logging.Disable() // go-redis logs every failed dial
	var err error
	if spec := os.Getenv(clientEnv); spec != "" {
		err = runClient(spec)
	} else {
		err = runParent()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "faultrun:", err)
		os.Exit(1)
	}
}

func runParent() error {
	var o options
	flag.DurationVar(&o.duration, "duration", 45*time.Second, "how long to inject faults; longer if too little has happened by then")
	flag.Uint64Var(&o.seed, "seed", 0, "seed of the fault schedule; 0 picks one")
	controls := map[mode]*bool{
		expireEarly:   flag.Bool("expire-early", false, "expire keys early, and require holds that overlap"),
		noGuard:       flag.Bool("no-guard", false, "turn the restart guard off, and require holds that overlap"),
		hideFailovers: flag.Bool("hide-failovers", false, "hide failovers from the restart guard, and require holds that overlap"),
	}
	flag.BoolVar(&o.verbose, "v", false, "print each fault when it ends")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case o.duration <= 0 || o.duration > maxDuration:
		return fmt.Errorf("-duration must be positive and at most %v", maxDuration)
	}
	for m, chosen := range controls {
		if !*chosen {
			continue
		}
		if o.mode != asPromised {
			return fmt.Errorf("%s and %s cannot be combined", o.mode, m)
		}
		o.mode = m
	}
	if o.seed == 0 {
		o.seed = 1 + rand.Uint64N(1e9)
	}
	fmt.Println("faultrun -seed", o.seed, "-duration", o.duration, o.mode)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	h, err := execute(ctx, o)
	if err != nil {
		return err
	}
	problems := h.check()
	h.summarize(os.Stdout)
	if len(problems) > 0 {
		h.explain(os.Stdout, problems)
		return errors.New("FAIL")
	}
	fmt.Println("PASS")
	return nil
}

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// await reports whether cond came true within limit.
func await(ctx context.Context, limit time.Duration, cond func() bool) bool {
	for deadline := time.Now().Add(limit); !cond(); {
		if time.Now().After(deadline) || !sleep(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}
