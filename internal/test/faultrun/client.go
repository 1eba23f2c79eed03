package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net/rpc"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/checker"
	"github.com/redlock/redlock/internal/test/testenv"
)

const (
	clientEnv = "REDLOCK_FAULTRUN_CLIENT" // holds a clientSpec, and makes this program a client
	service   = "Parent"

	burstSize = 1000 // callers
)

type clientSpec struct {
	Number int32
	Seed   uint64
	Epoch  time.Duration
	Addrs  []string
	Mode   mode
}

// client is a process that uses the library and tells the parent what it sees.
type client struct {
	clientSpec
	clock  clock
	parent *rpc.Client
	outbox *outbox
	locks  *redlock.Redlock

	workers sync.WaitGroup
	spawned atomic.Uint32
	serial  atomic.Int32
	crowd   atomic.Int32 // how many of the crowd may work
	phase   atomic.Int32 // as last heard
	stuck   atomic.Bool  // some lock could not be had after the faults
}

func runClient(encoded string) error {
	c := &client{parent: rpc.NewClient(pipes{os.Stdin, os.Stdout}), outbox: newOutbox()}
	err := json.Unmarshal([]byte(encoded), &c.clientSpec)
	if err != nil {
		return fmt.Errorf("%s: %w", clientEnv, err)
	}
	if c.clock, err = newClock(c.Epoch); err != nil {
		return err
	}
	// Every lock has this TTL, since the default guard does not cover a mix of them.
	opts := []redlock.Option{
		redlock.WithTTL(ttl), redlock.WithNodeTimeout(nodeTimeout),
		redlock.WithRetryDelay(10*time.Millisecond, 50*time.Millisecond), redlock.WithContextObserver(observe),
	}
	if c.Mode == noGuard {
		opts = append(opts, redlock.WithoutRestartGuard())
	}
	nodes := testenv.NewClients(c.Addrs)
	if c.Mode == hideFailovers {
		for n, node := range nodes {
			node.AddHook(fixedRunID(fmt.Sprintf("%040d", n+1)))
		}
	}
	if c.locks, err = redlock.New(nodes, opts...); err != nil {
		return err
	}

	for i := range hotWorkers {
		c.spawn(func(w *worker) { w.workOnHotNames(i) })
	}
	for i := range crowdSize {
		c.spawn(func(w *worker) { w.workInCrowd(i) })
	}
	for range keepers {
		c.spawn(func(w *worker) {
			for c.phase.Load() == faulty {
				w.keep()
			}
		})
	}
	c.spawn((*worker).revokeAtRandom)
	go c.outbox.run(c.exchange)
	go c.beat()
	c.workers.Wait()
	c.call("Idle", !c.stuck.Load(), nil)

	// The go-redis clients stay open: closing them would end goroutines that Close forgot.
	err = c.locks.Close()
	if !await(context.Background(), patience, func() bool { return len(checker.LibraryGoroutines()) == 0 }) {
		c.complain("has goroutines left after Close:\n%s", strings.Join(checker.LibraryGoroutines(), "\n\n"))
	}
	return err
}

// spawn runs job on a new worker.
func (c *client) spawn(job func(*worker)) {
	stream := uint64(c.Number)<<32 | uint64(c.spawned.Add(1))
	c.workers.Go(func() { job(&worker{c, rand.New(rand.NewPCG(c.Seed, stream))}) })
}

// exchange sends messages to the parent, and starts the work that it hands out.
func (c *client) exchange(messages []Message) (reply Reply) {
	c.call("Exchange", messages, &reply)
	c.phase.Store(reply.Phase)
	for _, t := range reply.Tickets {
		c.spawn(func(w *worker) { w.adopt(t) })
	}
	for _, name := range reply.Revoke {
		c.spawn(func(w *worker) { w.revoke(name) })
	}
	if reply.Burst {
		for range burstSize {
			c.spawn(func(w *worker) { w.work(nameCount) })
		}
	}
	return reply
}

// beat shows that this process runs. Each beat waits for the parent, so a machine
// that is slow to pass messages between processes leaves gaps too.
//
// The crowd shrinks after a late beat and grows after a timely one. A fixed load
// would either waste a quiet machine, or make every call on a busy one time out.
func (c *client) beat() {
	for {
		last := c.clock.now()
		c.outbox.send(Message{Beat: last})
		time.Sleep(beatPeriod)
		if n := c.crowd.Load(); c.clock.now()-last > 2*beatPeriod {
			c.crowd.Store(n * 2 / 3)
		} else {
			c.crowd.Store(min(n+1, crowdSize))
		}
	}
}

// call calls a method of process in the parent.
func (c *client) call(method string, args, reply any) {
	if err := c.parent.Call(service+"."+method, args, reply); err != nil {
		log.Fatalf("client %d lost its parent: %v", c.Number, err)
	}
}

func (c *client) complain(format string, args ...any) {
	c.outbox.send(Message{Complaint: fmt.Sprintf(format, args...)})
}
