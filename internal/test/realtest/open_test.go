package realtest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
	"github.com/redlock/redlock/internal/test/rig"
)

func TestOpenOwnsItsClients(t *testing.T) {
	f := rig.Real(t, 3)
	f.Run("acl setuser app on >p,@/ ~* &* +@all")
	addrs := f.Addrs()
	r, err := redlock.Open(" "+addrs[0]+",\r\nREDIS://"+addrs[1]+"/0\tredis://app:p%2C%40%2F@"+addrs[2]+",\n", rig.Unhurried()...)
	require.NoError(t, err)
	connections := func(n int) func(*redis.Client) bool {
		return func(c *redis.Client) bool { return strings.Count(c.ClientList(f.Ctx).Val(), "\n") == n }
	}
	f.Await("only the test is connected", connections(1))

	released, kept := f.LockEverywhere(r, "released"), f.LockEverywhere(r, "kept")
	token := kept.Token()
	require.NoError(t, released.Unlock(f.Ctx))
	for range 2 {
		require.NoError(t, r.Close())
	}
	f.AwaitValue("released", "")
	f.Await("only the test is connected", connections(1))
	rig.Only(t, kept.Unlock(f.Ctx), redlock.ErrNoQuorum)
	f.RequireValue("kept", token)
}

func TestOnlyOpenHasADefaultOwner(t *testing.T) {
	f := rig.Real(t, 1)
	open := func(opts ...redlock.Option) *redlock.Redlock {
		r, err := redlock.Open(f.Addrs()[0], rig.Unhurried(opts...)...)
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		return r
	}
	host, err := os.Hostname()
	require.NoError(t, err)
	for i, c := range []struct {
		r      *redlock.Redlock
		suffix string
	}{
		{open(), fmt.Sprintf(":%s:%d", host, os.Getpid())},
		{open(alpha), ":alpha"},
		{open(redlock.WithOwner("")), ""},
		{f.Redlock(), ""},
	} {
		name := fmt.Sprint("job", i)
		f.LockEverywhere(c.r, name)
		assert.Equal(t, c.suffix, f.Values(name)[0][32:])
	}
}

func TestOpenRefusesBadInput(t *testing.T) {
	for _, err := range []error{
		errorOf(redlock.Open("redis://:secret/@127.0.0.1:1")),
		errorOf(redlock.Open("127.0.0.1:1", redlock.WithTTL(0))),
	} {
		rig.Only(t, err, redlock.ErrInvalid)
		assert.Equal(t, "open", rig.Details(t, err).Op)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func errorOf(_ *redlock.Redlock, err error) error { return err }

func TestAJobThatCloseEndsStillReleasesItsLock(t *testing.T) {
	f := rig.Real(t, 3)
	type run = func(context.Context, func(context.Context) error) error
	for _, start := range []func(*redlock.Redlock) run{
		func(r *redlock.Redlock) run { return r.NewMutex("job").Lead },
		func(r *redlock.Redlock) run { return r.NewMutex("job").Do },
		func(r *redlock.Redlock) run { return r.NewMultiMutex([]string{"job"}).Do },
	} {
		r, err := redlock.Open(strings.Join(f.Addrs(), ","), rig.Unhurried()...)
		require.NoError(t, err)
		rig.Only(t, start(r)(f.Ctx, func(job context.Context) error {
			require.NoError(t, r.Close())
			<-job.Done()
			return nil
		}), redlock.ErrClosed)
		f.AwaitEmpty()
		f.Await("its connections are closed", func(c *redis.Client) bool {
			return c.InfoMap(f.Ctx, "clients").Item("Clients", "connected_clients") == "1"
		})
	}
}
