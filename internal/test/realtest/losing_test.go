package realtest

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestAWaiterThatKeepsLosingStaysQueuedWhenWoken(t *testing.T) {
	f := rig.Real(t, 1)
	r, queue, since := f.Redlock(), format.QueueKey("job"), time.Now().UnixMicro()
	woken := f.StandIn("job", "far")
	f.Run(fmt.Sprintf("zadd %s %d.5 far", queue, since))
	for _, left := range [][]redis.Z{{{Member: "far", Score: float64(since)}}, {}} {
		require.NoError(t, f.Lock(r, "job").Unlock(f.Ctx))
		require.Equal(t, "job", rig.Receive(t, woken).Payload)
		require.Equal(t, left, f.Admin[0].ZRangeWithScores(f.Ctx, queue, 0, -1).Val())
		require.NotEqual(t, time.Duration(-1), f.Admin[0].PTTL(f.Ctx, queue).Val(), "the queue must expire")
	}
}

// The writer never sees a reader, as when those come and go between its polls.
func TestAWriterThatKeepsLosingKeepsReadersOut(t *testing.T) {
	f := rig.Real(t, 1)
	queue, writer := format.QueueKey("job"), f.Redlock(rig.NoPolling).NewMutex("job")
	f.Set("job", "other")
	result := locking(f, writer)
	f.AwaitQueued("job", 1)
	wake := "publish " + f.Admin[0].ZRange(f.Ctx, queue, 0, 0).Val()[0] + " job"

	f.Run(wake) // it loses a race, as its first attempt did
	f.Await("its entry shows that it keeps losing", func(c *redis.Client) bool {
		_, fraction := math.Modf(c.ZRangeWithScores(f.Ctx, queue, 0, 0).Val()[0].Score)
		return fraction == 0.5
	})
	f.Set("job", format.ReadersValue) // if the key were free, a late poll would let the writer in
	rig.Only(t, f.Redlock().NewReadMutex("job").TryLock(f.Ctx), redlock.ErrTaken)

	f.Set("job", "")
	f.Run(wake)
	require.NoError(t, rig.Receive(t, result).Err)
	require.NoError(t, writer.Unlock(f.Ctx))
	f.AwaitEmpty()
}
