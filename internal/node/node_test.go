package node

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// shifting is a cluster client on which every key has the same master.
type shifting struct {
	*server
	master *redis.Client
}

func (c *shifting) MasterForKey(context.Context, string) (*redis.Client, error) { return c.master, nil }

func (c *shifting) ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error {
	return nil
}

func onCluster(t *testing.T, test func(*testing.T, *Group, *shifting)) {
	synctest.Test(t, func(t *testing.T) {
		c := &shifting{server: new(server), master: new(redis.Client)}
		g, err := NewGroup(t.Context(), []redis.UniversalClient{c}, timeout, func(string, error) {})
		require.NoError(t, err)
		test(t, g, c)
		time.Sleep(time.Second)
	})
}

func TestShardsThatAClusterHasDroppedAreForgotten(t *testing.T) {
	onCluster(t, func(t *testing.T, g *Group, c *shifting) {
		for range 20 { // each master dies, and the next takes over
			c.master = new(redis.Client)
			c.set(time.Millisecond, nil)
			time.Sleep(forgetAfter)
			require.NoError(t, (<-send(g, "key", "works")).Err)
			time.Sleep(time.Second)
			c.set(time.Millisecond, errRefused)
			require.Error(t, (<-send(g, "key", "fails")).Err)
			time.Sleep(time.Second)
		}
		require.Len(t, g.nodes[0].allSenders(), 1)
	})
}

func TestAKeyThatMovesStaysBehindItsUnsentRequests(t *testing.T) {
	onCluster(t, func(t *testing.T, g *Group, c *shifting) {
		c.set(100*time.Millisecond, nil)
		for i := range maxPipelines {
			send(g, string(rune('a'+i)), "other")
			synctest.Wait()
		}
		send(g, "key", "first") // no pipeline is free for it
		c.master = new(redis.Client)
		c.set(time.Millisecond, nil)
		<-send(g, "key", "second")
		time.Sleep(time.Second)
		require.Equal(t, []string{"first", "second"}, slices.DeleteFunc(c.log(), func(s string) bool { return s == "other" }))
	})
}

func TestAShardIsNotForgottenWhileItIsReportedDown(t *testing.T) {
	onCluster(t, func(t *testing.T, g *Group, c *shifting) {
		c.set(time.Millisecond, errRefused)
		require.Error(t, (<-send(g, "key", "fails")).Err)
		c.master = new(redis.Client)
		time.Sleep(2 * forgetAfter)
		for range 2 {
			require.Error(t, (<-send(g, "other", "fails")).Err)
			time.Sleep(2 * time.Millisecond)
		}
		c.set(time.Millisecond, nil)
		time.Sleep(time.Second)
		require.NoError(t, (<-send(g, "other", "works")).Err)
		time.Sleep(time.Second)
		synctest.Wait() // a sleep alone does not order the workers' writes before this read
		require.Zero(t, g.nodes[0].monitor.down)
	})
}
