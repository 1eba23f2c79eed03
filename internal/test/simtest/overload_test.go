package simtest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
)

// The window lets 64 attempts through in each round trip, and three times as many arrive. If
// they were admitted strictly in order, each would begin just before its deadline, and fail.
func TestCallersWithDeadlinesGetThroughAnOverload(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const roundTrip = 300 * ms
		p := f.Process().Delay(roundTrip)
		var next, locked atomic.Int64
		perSecond := rate(&locked, 3*time.Second, 6*time.Second)
		arrive(f.Within(6*time.Second), roundTrip/(3*64), func() {
			ctx, cancel := context.WithTimeout(f.Ctx, 2*time.Second)
			defer cancel()
			if p.NewMutex(name(int(next.Add(1)))).TryLock(ctx) == nil {
				locked.Add(1)
			}
		})
		require.Greater(t, perSecond(), 0.5*64/roundTrip.Seconds())
	})
}

func TestNoCallFailsOnANodeThatAllowsOneConnection(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		const roundTrip = 50 * ms
		p := f.Process().Delay(roundTrip)
		connection := make(chan struct{}, 1)
		var refused atomic.Int32
		p.Wires.Intercept(func([]redis.Cmder) error {
			select {
			case connection <- struct{}{}:
				return nil
			default:
				refused.Add(1)
				time.Sleep(3 * roundTrip) // both of the client's pools dial
				return rig.ReplyError("ERR max number of clients reached")
			}
		})
		p.Wires.AfterReplies(func([]redis.Cmder) { <-connection })
		var next atomic.Int64
		arrive(f.Within(5*time.Second), 4*ms, func() {
			m := p.NewMutex(name(int(next.Add(1))))
			if assert.NoError(t, m.TryLock(f.Ctx)) {
				assert.NoError(t, m.Unlock(f.Ctx))
			}
		})
		assert.Less(t, refused.Load(), int32(40), "another connection is tried once a second, and not at every tick")
	})
}
