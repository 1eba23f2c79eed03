package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock"
)

const ttl = 10 * time.Second // this library's default

// contender is a library in one configuration.
type contender struct {
	open   func(t *trial, addrs []string) locker
	peer   bool   // not this library
	tuning string // of a peer
}

// locker is one client. It makes a mutex and locks it.
type locker func(ctx context.Context, name string) (held, error)

// held is a lock. Each adapter is a single pointer, so that it costs no allocation.
type held interface{ Unlock(context.Context) error }

// renewable is a lock that knows its validity and can be kept alive, as all but bsm's do.
type renewable interface {
	held
	Until() time.Time
	KeepAlive(context.Context) context.Context // the context ends if the lock is lost
}

func until(h held) time.Time { return h.(renewable).Until() }

// mutexCall is a method of Mutex, or a function like one.
type mutexCall func(*redlock.Mutex, context.Context) error

func (t *trial) redlock(addrs []string, client redis.Options, opts ...redlock.Option) *redlock.Redlock {
	r, err := redlock.New(t.clients(addrs, client), opts...)
	t.must(err)
	t.cleanup(func() { _ = r.Close() })
	return r
}

func redlockLocker(r *redlock.Redlock, take mutexCall) locker {
	return func(ctx context.Context, name string) (held, error) {
		m := r.NewMutex(name)
		return m, take(m, ctx)
	}
}

// library is this library, taking its locks with Lock.
func library(opts ...redlock.Option) contender { return libraryWith((*redlock.Mutex).Lock, opts...) }

func libraryWith(take mutexCall, opts ...redlock.Option) contender {
	return contender{open: func(t *trial, addrs []string) locker {
		return redlockLocker(t.redlock(addrs, redis.Options{}, opts...), take)
	}}
}

// fenced takes a fence in every hold.
func fenced(opts ...redlock.Option) contender {
	return libraryWith(func(m *redlock.Mutex, ctx context.Context) error {
		if err := m.Lock(ctx); err != nil {
			return err
		}
		if _, err := m.Fence(ctx); err != nil {
			return errors.Join(err, m.Unlock(ctx))
		}
		return nil
	}, opts...)
}

// smallestUser is this library, logged in as the smallest ACL user of docs/operations.md.
var smallestUser = contender{open: func(t *trial, addrs []string) locker {
	user := redis.Options{Username: "locks-min", Password: "bench"}
	for _, c := range t.admins {
		t.must(c.ACLSetUser(t.ctx, user.Username, "reset", "on", ">"+user.Password, "~"+namePrefix+"*", "resetchannels",
			"+set", "+get", "+del", "+pexpire", "+eval", "+evalsha", "+info", "+ping").Err())
	}
	return redlockLocker(t.redlock(addrs, user), (*redlock.Mutex).Lock)
}}

// tuning is a configuration of redsync and its clients, or of bsm/redislock's client. The
// zero value is the default.
type tuning struct {
	failFast       bool
	pool           int
	contextTimeout bool
	retry          time.Duration // the longest delay; tries are then unlimited
	timeoutFactor  float64       // the share of the TTL that an attempt may take
	autoPipeline   bool
	oneTry         bool
}

func (c tuning) String() string {
	var parts []string
	add := func(on bool, part string) {
		if on {
			parts = append(parts, part)
		}
	}
	add(c.failFast, "fail-fast")
	add(c.pool > 0, fmt.Sprint("pool of ", c.pool))
	add(c.contextTimeout, "ContextTimeoutEnabled")
	add(c.retry > 0, fmt.Sprint("retry within ", c.retry))
	add(c.timeoutFactor > 0, fmt.Sprint("timeout factor ", c.timeoutFactor))
	add(c.oneTry, "one try")
	return cmp.Or(strings.Join(parts, " + "), "defaults")
}

func (c tuning) contender() contender {
	return contender{peer: true, tuning: c.String(), open: func(t *trial, addrs []string) locker {
		var clients []redis.UniversalClient
		for _, client := range t.clients(addrs, redis.Options{PoolSize: c.pool, ContextTimeoutEnabled: c.contextTimeout}) {
			clients = append(clients, c.wrap(t, client))
		}
		return redsyncLocker(clients, c.options()...)
	}}
}

func (c tuning) wrap(t *trial, client *redis.Client) redis.UniversalClient {
	if !c.autoPipeline {
		return client
	}
	pipeliner, err := client.AutoPipelineWithOptions(redis.DefaultBlockingAutoPipelineOptions()) // closed with the client
	t.must(err)
	return pipeliner
}

func (c tuning) options() []redsync.Option {
	var opts []redsync.Option
	if c.failFast {
		opts = append(opts, redsync.WithFailFast(true))
	}
	if c.timeoutFactor > 0 {
		opts = append(opts, redsync.WithTimeoutFactor(c.timeoutFactor))
	}
	if c.oneTry {
		opts = append(opts, redsync.WithTries(1))
	}
	if c.retry > 0 {
		delay := func(int) time.Duration { return rand.N(c.retry) }
		opts = append(opts, redsync.WithTries(math.MaxInt), redsync.WithRetryDelayFunc(delay))
	}
	return opts
}

func redsyncLocker[C redis.UniversalClient](clients []C, opts ...redsync.Option) locker {
	pools := make([]redsyncredis.Pool, len(clients))
	for i, c := range clients {
		pools[i] = goredis.NewPool(c)
	}
	r := redsync.New(pools...)
	return func(ctx context.Context, name string) (held, error) {
		m := r.NewMutex(name, opts...)
		return redsyncHeld{m}, m.LockContext(ctx)
	}
}

type redsyncHeld struct{ m *redsync.Mutex }

func (h redsyncHeld) Unlock(ctx context.Context) error {
	if ok, err := h.m.UnlockContext(ctx); !ok {
		return cmp.Or(err, redsync.ErrFailed)
	}
	return nil
}

func (h redsyncHeld) Until() time.Time { return h.m.Until() }

// KeepAlive is the loop that a user of redsync has to write. Like this library, it
// extends after a third of the validity, and sooner after a failure.
func (h redsyncHeld) KeepAlive(ctx context.Context) context.Context {
	job, end := context.WithCancelCause(ctx)
	expiry := time.AfterFunc(time.Until(h.m.Until()), func() { end(redsync.ErrExtendFailed) })
	go func() {
		defer expiry.Stop()
		third := func() time.Duration { return max(time.Until(h.m.Until())/3, 50*time.Millisecond) }
		for sleep(job, third()) {
			attempt, cancel := context.WithTimeout(job, third())
			if ok, _ := h.m.ExtendContext(attempt); ok {
				expiry.Reset(time.Until(h.m.Until()))
			}
			cancel()
		}
	}()
	return job
}

// bsm locks on the first node only.
func (c tuning) bsm() contender {
	return contender{peer: true, tuning: c.String(), open: func(t *trial, addrs []string) locker {
		client := redislock.New(c.wrap(t, t.clients(addrs[:1], redis.Options{PoolSize: c.pool})[0]))
		return func(ctx context.Context, name string) (held, error) {
			l, err := client.Obtain(ctx, name, ttl, nil)
			return bsmHeld{l}, err
		}
	}}
}

type bsmHeld struct{ l *redislock.Lock }

func (h bsmHeld) Unlock(ctx context.Context) error { return h.l.Release(ctx) }
