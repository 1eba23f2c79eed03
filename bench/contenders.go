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
	name string
	open func(t *trial, addrs []string) locker
}

// locker is one client. It makes a mutex and locks it.
type locker func(ctx context.Context, name string) (held, error)

// held is a lock. Each adapter is a single pointer, so that it costs no allocation.
type held interface{ Unlock(context.Context) error }

func (t *trial) redlock(addrs []string, opts ...redlock.Option) *redlock.Redlock {
	r, err := redlock.New(t.clients(addrs, redis.Options{}), opts...)
	t.must(err)
	t.cleanup(func() { _ = r.Close() })
	return r
}

func redlockLocker(r *redlock.Redlock) locker {
	return func(ctx context.Context, name string) (held, error) {
		m := r.NewMutex(name)
		return m, m.Lock(ctx)
	}
}

func library(opts ...redlock.Option) contender {
	return contender{open: func(t *trial, addrs []string) locker { return redlockLocker(t.redlock(addrs, opts...)) }}
}

// fenced takes a fence in every hold.
func fenced(opts ...redlock.Option) contender {
	return contender{open: func(t *trial, addrs []string) locker {
		r := t.redlock(addrs, opts...)
		return func(ctx context.Context, name string) (held, error) {
			m := r.NewMutex(name)
			if err := m.Lock(ctx); err != nil {
				return nil, err
			}
			if _, err := m.Fence(ctx); err != nil {
				return nil, errors.Join(err, m.Unlock(ctx))
			}
			return m, nil
		}
	}}
}

// tuning is a configuration of redsync and its clients. The zero value is the default.
type tuning struct {
	failFast       bool
	pool           int
	contextTimeout bool
	retry          time.Duration // the longest delay; tries are then unlimited
	timeoutFactor  float64       // the share of the TTL that an attempt may take
	autoPipeline   bool
	fullDuplex     bool // of the AutoPipeline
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
	add(c.fullDuplex, "full duplex")
	return cmp.Or(strings.Join(parts, " + "), "defaults")
}

func (c tuning) contender() contender {
	return contender{c.String(), func(t *trial, addrs []string) locker {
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
	options := redis.DefaultBlockingAutoPipelineOptions()
	options.FullDuplex = c.fullDuplex
	pipeliner, err := client.AutoPipelineWithOptions(options) // closed with the client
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

// bsm locks on the first node only.
var bsm = contender{open: func(t *trial, addrs []string) locker {
	client := redislock.New(t.clients(addrs[:1], redis.Options{})[0])
	return func(ctx context.Context, name string) (held, error) {
		l, err := client.Obtain(ctx, name, ttl, nil)
		return bsmHeld{l}, err
	}
}}

type bsmHeld struct{ l *redislock.Lock }

func (h bsmHeld) Unlock(ctx context.Context) error { return h.l.Release(ctx) }
