package realtest

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// crowdSucceeds has 300 callers take, extend and release locks.
func crowdSucceeds(f *rig.Fleet, r *redlock.Redlock) {
	rig.Together(300, func(i int) {
		for n := range 5 {
			m := r.NewMutex(fmt.Sprint(i, "-", n))
			if !assert.NoError(f.T, m.TryLock(f.Ctx)) || !assert.NoError(f.T, m.Extend(f.Ctx)) || !assert.NoError(f.T, m.Unlock(f.Ctx)) {
				return
			}
		}
	})
}

func TestNodesAtMaxclientsAreUsedThroughTheConnectionsThatExist(t *testing.T) {
	f := rig.Real(t, 3)
	var log rig.EventLog
	clients := f.Clients()
	for _, c := range clients { // leaves one connection
		_, err := c.Pipelined(f.Ctx, func(p redis.Pipeliner) error { return p.Ping(f.Ctx).Err() })
		require.NoError(t, err)
	}
	f.Run("config set maxclients 1")
	f.Run("client pause 300") // keeps the one connection in use while others are refused
	start := time.Now()
	crowdSucceeds(f, rig.Open(t, clients, rig.Unhurried(redlock.WithObserver(log.Add))...))
	require.Empty(t, log.Of(redlock.EventNodeDown))

	// After the first round, one more connection is tried every 50 ms. Both of a client's pools dial for it.
	rejected, err := strconv.Atoi(f.Admin[0].InfoMap(f.Ctx, "stats").Item("Stats", "rejected_connections"))
	require.NoError(t, err)
	require.Positive(t, rejected)
	require.Less(t, rejected, 60+3*int(time.Since(start)/(50*time.Millisecond)))
}

func TestANodeThatAllowsNoConnectionIsDown(t *testing.T) {
	f := rig.Real(t, 1)
	f.Run("config set maxclients 1")
	var log rig.EventLog
	rig.Only(t, f.Redlock(redlock.WithObserver(log.Add)).NewMutex("job").TryLock(f.Ctx), redlock.ErrNoQuorum)
	log.AwaitDown(t, 1)
}

func TestAPoolOfTwoConnectionsServesACrowd(t *testing.T) {
	f := rig.Real(t, 3)
	var clients []*redis.Client
	for _, addr := range f.Addrs() {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr, MaxActiveConns: 2, PipelinePoolSize: -1}))
	}
	var log rig.EventLog
	crowdSucceeds(f, rig.Open(t, clients, rig.Unhurried(redlock.WithObserver(log.Add))...))
	require.Empty(t, log.Of(redlock.EventNodeDown))
}

func TestALockWaitsForAConnectionThatTheApplicationIsUsing(t *testing.T) {
	f := rig.Real(t, 1)
	client := redis.NewClient(&redis.Options{Addr: f.Addrs()[0], MaxActiveConns: 1, PipelinePoolSize: -1})
	var log rig.EventLog
	r := rig.Open(t, []*redis.Client{client}, rig.Unhurried(redlock.WithObserver(log.Add))...)
	popped := make(chan error, 1)
	go func() { popped <- client.Do(f.Ctx, "blpop", "nothing", 0.5).Err() }()
	rig.Eventually(t, "the connection is in use", func() bool {
		return len(popped) > 0 || f.Admin[0].InfoMap(f.Ctx, "clients").Item("Clients", "blocked_clients") == "1"
	})

	require.NoError(t, r.NewMutex("job").TryLock(f.Ctx))
	require.ErrorIs(t, <-popped, redis.Nil)
	require.Empty(t, log.Of(redlock.EventNodeDown))
}
