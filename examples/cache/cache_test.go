package cache_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/singleflight"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/redlocktest"
)

// sharedCache stands in for a cache that all replicas use.
type sharedCache struct{ entries sync.Map }

func (c *sharedCache) Set(key, value string) { c.entries.Store(key, value) }

func (c *sharedCache) Get(key string) (string, bool) {
	entry, _ := c.entries.Load(key)
	value, ok := entry.(string)
	return value, ok
}

type loader func(ctx context.Context, key string) (string, error)

func newLoader(locks *redlock.Redlock, cache *sharedCache, rebuild loader) loader {
	var flights singleflight.Group
	load := func(ctx context.Context, key string) (string, error) {
		if value, ok := cache.Get(key); ok {
			return value, nil
		}
		shared, err, _ := flights.Do(key, func() (any, error) {
			// Others share this call, so it must outlive its first caller.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			var value string
			err := locks.NewMutex("rebuild:"+key).Do(ctx, func(ctx context.Context) (err error) {
				var ok bool
				if value, ok = cache.Get(key); ok { // the previous holder has rebuilt it
					return nil
				}
				if value, err = rebuild(ctx, key); err == nil {
					cache.Set(key, value)
				}
				return err
			})
			return value, err
		})
		return shared.(string), err
	}
	return load
}

func TestEachReplicaLocksOnceAndOneRebuilds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const replicas, callers = 2, 512
		nodes := redlocktest.New(t, 3)
		var cache sharedCache
		var holds, rebuilds atomic.Int64
		rebuild := func(ctx context.Context, _ string) (string, error) {
			rebuilds.Add(1)
			time.Sleep(time.Second)
			return "fresh", ctx.Err()
		}
		countHolds := redlock.WithObserver(func(e redlock.Event) {
			if e.Kind == redlock.EventAcquired {
				holds.Add(1)
			}
		})

		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var requests sync.WaitGroup
		for range replicas {
			locks, err := redlock.New(nodes.Clients(), countHolds)
			require.NoError(t, err)
			defer locks.Close()
			load := newLoader(locks, &cache, rebuild)
			for range callers {
				requests.Go(func() {
					value, err := load(impatient, "prices")
					assert.NoError(t, err)
					assert.Equal(t, "fresh", value)
				})
			}
		}
		requests.Wait()
		assert.EqualValues(t, 1, rebuilds.Load())
		assert.EqualValues(t, replicas, holds.Load())
	})
}
