package compat

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

// openerOfList is like openerOf, for a list of nodes as Open takes it.
func openerOfList(t *testing.T, nodes string) opener {
	return func(opts ...redlock.Option) *redlock.Redlock {
		r, err := redlock.Open(nodes, append([]redlock.Option{
			redlock.WithKeyPrefix(prefix), redlock.WithTTL(time.Hour), redlock.WithNodeTimeout(rig.Patience), rig.NoPolling,
		}, opts...)...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		return r
	}
}

func listed(t *testing.T, r *redlock.Redlock) (names []string) {
	t.Helper()
	list, err := r.List(rig.Context(t), "")
	require.NoError(t, err)
	for _, s := range list {
		names = append(names, s.Name)
	}
	return names
}

func TestOpenReachesAMasterThroughASentinel(t *testing.T) {
	t.Parallel()
	master, sentinel := start(t, 1)[0], start(t, 1, "--sentinel")[0]
	host, port := hostPort(master)
	do(t, sentinel, "sentinel", "monitor", "main", host, port, 1)
	do(t, sentinel, "acl", "setuser", "watcher", "on", ">for-the-sentinel", "&*", "+@all")
	do(t, master, "acl", "setuser", "app", "on", ">"+password, "~*", "&*", "+@all")
	another := openerOfList(t, "redis://watcher:for-the-sentinel@"+sentinel.Options().Addr+"/2?master_name=main&username=app&password="+password)
	database := connect([]*redis.Client{master}, redis.Options{DB: 2})
	defer database[0].Close()
	cycle(t, "job", another, database)
	assert.Contains(t, master.ClientList(t.Context()).Val(), "user=app")
}

func TestOpenReachesAClusterOnlyByItsURL(t *testing.T) {
	t.Parallel()
	shards, ctx := startCluster(t, 2), rig.Context(t)
	whole := openerOfList(t, "redis+cluster://"+shards[0].Options().Addr)
	names := map[*redis.Client]string{}
	for i := 0; len(names) < len(shards); i++ {
		_, owner, _ := shards.locate(t, strconv.Itoa(i))
		names[owner] = strconv.Itoa(i)
	}

	for i, shard := range shards {
		cycle(t, names[shard], whole, []*redis.Client{shard}, shards[1-i])
		require.NoError(t, whole().NewMutex(names[shard]).Lock(ctx))
	}
	assert.ElementsMatch(t, []string{names[shards[0]], names[shards[1]]}, listed(t, whole()))

	for i, shard := range shards {
		r, name := openerOfList(t, shard.Options().Addr)(), names[shards[1-i]]
		m := r.NewMutex(name, redlock.WithMaxWait(rig.Forever)) // with that, it would wait out an outage
		_, listErr := r.List(ctx, "")
		_, inspectErr := r.Inspect(ctx, name)
		_, _, holderErr := r.Holder(ctx, name)
		for call, err := range map[string]error{
			"List": listErr, "Inspect": inspectErr, "Holder": holderErr, "Revoke": r.Revoke(ctx, name),
			"Lock": m.Lock(ctx), "TryLock": m.TryLock(ctx), "Lead": m.Lead(ctx, func(context.Context) error { return nil }),
			"a reader": r.NewReadMutex(name).Lock(ctx), "a permit": r.NewPermit(name, 2).Lock(ctx),
		} {
			rig.Only(t, err, redlock.ErrNoQuorum)
			assert.ErrorContains(t, err, "redis+cluster://", call)
		}
		for range 8 { // the key on which Check tries its commands is random
			report := expect(t, r, false, redlock.ProblemFailover, redlock.ProblemUnwritable)
			assert.Contains(t, report.Nodes[0].Problems[1].Message, "redis+cluster://")
		}
		// The shard's own names work only if it also has the restart guard's record.
		err := r.NewMutex(names[shard]).TryLock(ctx)
		if _, owner, _ := shards.locate(t, ":redlock:server"); owner == shard {
			require.Error(t, err)
			assert.NotContains(t, err.Error(), "redis+cluster://")
		} else {
			assert.ErrorContains(t, err, "redis+cluster://")
		}
	}
}

func TestAClusterOfOneShardWorksByItsPlainAddress(t *testing.T) {
	t.Parallel()
	shards := startCluster(t, 1)
	another := openerOfList(t, shards[0].Options().Addr)
	cycle(t, "job", another, shards)
	names := []string{"a", "b", "c"} // in several slots
	for _, name := range names {
		require.NoError(t, another().NewMutex(name).Lock(rig.Context(t)))
	}
	setUser(t, shards, documentedACL(t, "locks-full")+documentedAddition(t, "List"))
	assert.Equal(t, names, listed(t, openerOfList(t, "redis://locks-full:"+password+"@"+shards[0].Options().Addr)()))
}

// afterScan is a hook that runs after each step of SCAN.
type afterScan func()

func (afterScan) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (afterScan) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (fn afterScan) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if len(cmds) > 0 && cmds[0].Name() == "scan" {
			defer fn()
		}
		return next(ctx, cmds)
	}
}

func TestListWhileALocksSlotMigrates(t *testing.T) {
	t.Parallel()
	shards, ctx := startCluster(t, 2), rig.Context(t)
	r := open(t, []*redis.ClusterClient{shards.client(0)})
	require.NoError(t, r.NewMutex("job").Lock(ctx))
	slot, from, to := shards.locate(t, "job")
	do(t, to, "cluster", "setslot", slot, "importing", from.Do(ctx, "cluster", "myid").Val())
	do(t, from, "cluster", "setslot", slot, "migrating", to.Do(ctx, "cluster", "myid").Val())
	assert.Equal(t, []string{"job"}, listed(t, r), "before the key moves")

	client := shards.client(0)
	client.OnNewNode(func(shard *redis.Client) {
		if host, port := hostPort(to); shard.Options().Addr == from.Options().Addr {
			shard.AddHook(afterScan(func() {
				assert.NoError(t, from.Migrate(ctx, host, port, prefix+"job", 0, rig.Patience).Err())
			}))
		}
	})
	assert.Equal(t, []string{"job"}, listed(t, open(t, []*redis.ClusterClient{client})), "it moves just after SCAN has found it")
	assert.Equal(t, []string{"job"}, listed(t, r), "after it has moved")
}
