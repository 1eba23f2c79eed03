package compat

// The commands of callers that meet in one pipeline share a script call. These tests
// force such a batch on a single node, where each reply decides its caller's result.

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// dam is a hook that can hold pipelines back, and records what passes.
type dam struct {
	shut    sync.RWMutex
	arrived chan struct{}

	mu    sync.Mutex
	calls [][]any // the arguments of each command
}

func (*dam) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*dam) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (d *dam) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !d.shut.TryRLock() {
			d.arrived <- struct{}{}
			d.shut.RLock()
		}
		d.shut.RUnlock()
		d.mu.Lock()
		for _, cmd := range cmds {
			d.calls = append(d.calls, cmd.Args())
		}
		d.mu.Unlock()
		return next(ctx, cmds)
	}
}

// fill holds back as many pipelines as r sends at once, so that further commands
// wait together until drain is called.
func (d *dam) fill(t *testing.T, r *redlock.Redlock) (drain func()) {
	const pipelines = 8
	var plugs sync.WaitGroup
	d.shut.Lock()
	for i := range pipelines {
		plugs.Go(func() { _, _, _ = r.Holder(t.Context(), prefix+"plug"+strconv.Itoa(i)) })
		select {
		case <-d.arrived:
		case <-time.After(rig.Patience):
			t.Errorf("only %d pipelines leave at once", i)
		}
	}
	return func() {
		d.shut.Unlock()
		plugs.Wait()
	}
}

// largest returns how many of the callers' keys at most were in one command.
func (d *dam) largest(callers []*caller) (most int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, args := range d.calls {
		absent := func(c *caller) bool { return !slices.Contains(args, any(c.Name())) }
		most = max(most, len(slices.DeleteFunc(slices.Clone(callers), absent)))
	}
	return most
}

// What a caller finds on the node.
const (
	sound      = "sound"      // its own token, or no key if it acquires
	stolen     = "stolen"     // another's token
	expired    = "expired"    // no key
	list       = "list"       // a key of another type
	forbidden  = "forbidden"  // sound, but the ACL denies the key
	fenceAhead = "fenceAhead" // sound, with a counter above its proposal
	badCounter = "badCounter" // sound, with a counter that is no number
)

// What goes wrong with the batch as a whole.
const (
	noFault     = "no fault"
	noScript    = "no script"
	outOfMemory = "out of memory"
	lostReply   = "lost reply"
)

const highCounter = 8_000_000_000_000_000

// caller is one call in a batch. Its name is its key.
type caller struct {
	*redlock.Mutex
	verb, finds string
	token       string
	fence       int64
	err         error
}

func (c *caller) prepare(t *testing.T, admin *redis.Client) {
	key := c.Name()
	if c.verb != "acquire" {
		require.NoError(t, c.TryLock(t.Context()))
		c.token = c.Token()
	}
	switch c.finds {
	case stolen:
		do(t, admin, "set", key, theirToken)
	case expired:
		do(t, admin, "del", key)
	case list:
		do(t, admin, "del", key)
		do(t, admin, "rpush", key, "data")
	case fenceAhead:
		do(t, admin, "set", format.FenceKey(key), highCounter)
	case badCounter:
		do(t, admin, "set", format.FenceKey(key), "text")
	}
	do(t, admin, "persist", key) // so that any new expiry shows
}

func (c *caller) call(ctx context.Context) {
	switch c.verb {
	case "acquire":
		c.err = c.TryLock(ctx)
		c.token = c.Token()
	case "extend":
		c.err = c.Extend(ctx)
	case "fence":
		c.fence, c.err = c.Fence(ctx)
	case "release":
		c.err = c.Unlock(ctx)
	}
}

// want returns the error that the call would have had alone.
func (c *caller) want(fault string) error {
	taken := c.finds == stolen || c.finds == list
	switch {
	case c.finds == forbidden, c.verb == "acquire" && fault == outOfMemory:
		return redlock.ErrNoQuorum
	case c.verb == "acquire" && taken:
		return redlock.ErrTaken
	case c.verb == "release" && fault == lostReply:
		return nil // for all it knows, its first copy deleted the key
	case c.verb != "acquire" && (taken || c.finds == expired):
		return redlock.ErrLost
	case c.verb == "fence" && (c.finds == badCounter || fault == outOfMemory):
		return redlock.ErrNoQuorum
	}
	return nil
}

// verify checks the caller's result, and what is left under its key.
func (c *caller) verify(t *testing.T, admin *redis.Client, fault string) {
	ctx, key := t.Context(), c.Name()
	assert.ErrorIs(t, c.err, c.want(fault), key)
	value, expires := admin.Get(ctx, key).Val(), admin.PTTL(ctx, key).Val() > 0
	switch {
	case c.finds == stolen:
		assert.Equal(t, theirToken, value, key)
	case c.finds == list:
		assert.Equal(t, []string{"data"}, admin.LRange(ctx, key, 0, -1).Val(), key)
	case c.finds == expired && c.verb != "acquire", c.verb == "release" && c.err == nil:
		assert.Empty(t, value, key)
	default:
		assert.Equal(t, c.token, value, key)
	}
	assert.Equal(t, c.err == nil && (c.verb == "acquire" || c.verb == "extend"), expires, key)

	if c.verb == "fence" && (c.err == nil || c.finds != fenceAhead && c.finds != badCounter) {
		counter, _ := admin.Get(ctx, format.FenceKey(key)).Int64()
		assert.Equal(t, c.fence, counter, key)
		assert.Equal(t, c.finds == fenceAhead, c.fence > highCounter, key)
	}
}

// batchNode is a node, and the way to use it.
type batchNode struct {
	admin   *redis.Client
	acl     string // it makes the user, with the keys locks:*
	user    string
	cluster bool // the client is a cluster client
}

func (n batchNode) open(t *testing.T, d *dam) (*redlock.Redlock, *testenv.Link) {
	link, err := testenv.StartLink(n.admin.Options().Addr)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	options := redis.UniversalOptions{Addrs: []string{link.Addr}, Username: n.user, Password: password}
	var client redis.UniversalClient
	if n.cluster {
		clusterOptions := options.Cluster()
		clusterOptions.ClusterSlots = func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 2*halfOfSlots - 1, Nodes: []redis.ClusterNode{{Addr: link.Addr}}}}, nil
		}
		client = redis.NewClusterClient(clusterOptions)
	} else {
		client = redis.NewClient(options.Simple())
	}
	client.AddHook(d)
	r := open(t, []redis.UniversalClient{client}, redlock.WithKeyPrefix(""))

	// This loads the scripts.
	m, ctx := r.NewMutex(prefix+"first"), rig.Context(t)
	require.NoError(t, m.Lock(ctx))
	require.NoError(t, m.Extend(ctx))
	_, err = m.Fence(ctx)
	require.NoError(t, err)
	require.NoError(t, m.Unlock(ctx))
	return r, link
}

// batch sends every verb for every finding, and checks each result. It reports whether
// all callers had come within the pause, as the calls on the wire show.
func (n batchNode) batch(t *testing.T, findings []string, fault string, pause time.Duration) (complete bool) {
	do(t, n.admin, "flushall")
	setUser(t, []*redis.Client{n.admin}, n.acl+" ~other:*")
	d := &dam{arrived: make(chan struct{}, 64)}
	r, link := n.open(t, d)
	verbs := map[string][]*caller{}
	var all []*caller
	for _, verb := range []string{"acquire", "extend", "fence", "release"} {
		for i, finds := range findings {
			name := fmt.Sprintf("%s%s:%s:%d", prefix, verb, finds, i)
			if finds == forbidden {
				name = "other:" + verb
			}
			c := &caller{Mutex: r.NewMutex(name), verb: verb, finds: finds}
			c.prepare(t, n.admin)
			verbs[verb], all = append(verbs[verb], c), append(all, c)
		}
	}
	setUser(t, []*redis.Client{n.admin}, n.acl)

	drain := d.fill(t, r)
	var calls sync.WaitGroup
	for _, c := range all {
		calls.Go(func() { c.call(t.Context()) })
	}
	time.Sleep(pause)
	switch fault {
	case noScript:
		do(t, n.admin, "script", "flush")
	case outOfMemory:
		do(t, n.admin, "config", "set", "maxmemory", 1)
		defer do(t, n.admin, "config", "set", "maxmemory", 0)
	case lostReply:
		link.LoseReply(prefix + "release:")
	}
	drain()
	calls.Wait()

	for verb, callers := range verbs {
		switch most := d.largest(callers); {
		case n.cluster:
			assert.Equal(t, 1, most, "a cluster gets no merged %s", verb)
		case most < len(callers) && verb != "acquire": // an acquisition is a plain SET, and merges only when it is repeated
			return false
		}
	}
	if fault == lostReply {
		assert.Equal(t, 1, link.Lost())
	}
	for _, c := range all {
		c.verify(t, n.admin, fault)
	}
	return true
}

func TestEachCallerInABatchGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	const everything = "ACL SETUSER all reset on >PASSWORD ~locks:* ~:redlock:* +@all" // with MGET and EXISTS
	plain, shard := start(t, 1)[0], startCluster(t, 1)[0]
	for _, row := range []struct {
		name string
		node batchNode
	}{
		{"smallest ACL", batchNode{admin: plain, acl: releasedMinACL, user: "locks-min"}},
		{"full ACL", batchNode{admin: plain, acl: releasedFullACL, user: "locks-full"}},
		{"every command", batchNode{admin: plain, acl: everything, user: "all"}},
		{"cluster", batchNode{admin: shard, acl: everything, user: "all", cluster: true}},
		{"CROSSSLOT", batchNode{admin: shard, acl: everything, user: "all"}},
	} {
		// A forbidden key or a bad counter fails the merged call as a whole, so each batch
		// is also sent without them.
		mixed := []string{sound, stolen, sound, expired, fenceAhead, list, sound}
		for _, findings := range [][]string{mixed, append(mixed, forbidden), append(mixed, badCounter)} {
			for _, fault := range []string{noFault, noScript, outOfMemory, lostReply} {
				t.Run(row.name+"/"+findings[len(findings)-1]+"/"+fault, func(t *testing.T) {
					for pause := 5 * time.Millisecond; !row.node.batch(t, findings, fault, pause); pause *= 4 {
						require.Less(t, pause, time.Second, "the commands are not merged")
					}
				})
			}
		}
	}
}
