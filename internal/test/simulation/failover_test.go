package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
)

func TestSeedsWithFailovers(t *testing.T) {
	for seed := range chosenSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := drawWorld(seed).withFailovers()
			if len(w.faultsWhere(func(f fault) bool { return f.kind == failover })) == 0 {
				t.Skip("its guard does not cover a failover")
			}
			t.Log(w)
			judge(t, simulate(t, w))
		})
	}
}

// sameServer is a hook that gives each node one run ID for good. So the guard sees only uptimes.
type sameServer struct {
	traffic
	id string
}

func (s *sameServer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if reply, ok := cmd.(interface{ SetVal(any) }); ok && cmd.Name() == "info" {
				reply.SetVal("run_id:" + s.id + "\r\nuptime_in_seconds:31536000\r\n")
			}
		}
		return err
	}
}

func TestAFailoverGivesTwoHoldersOnlyIfTheGuardMissesIt(t *testing.T) {
	for _, missed := range []bool{false, true} {
		// The lock changes hands after the replicas have begun to lag.
		w := plainWorld(fault{span: span{rampUp, 5 * second}, kind: failover, nodes: []int{0, 1, 2}})
		g := w.locks[0].groups[0]
		w.guard, w.length, g.ttl, g.hold = defaultGuard, 8*second, 3*second, 4*second
		h := &history{world: w}
		synctest.Test(t, func(t *testing.T) {
			r := newRun(t, h)
			for _, clients := range [][]*redis.Client{r.admin, r.processes[0].clients, r.processes[1].clients} {
				for i, c := range clients {
					if missed {
						c.AddHook(&sameServer{id: strings.Repeat("a", i+1)})
					}
				}
			}
			r.play()
		})
		h.check()
		assert.Equal(t, missed, slices.Contains(h.failedChecks(), safety), h.explain())
		assert.True(t, missed || !slices.ContainsFunc(h.calls, func(c *call) bool { return c.Lost }), "a job was lost")
	}
}
