package testenv

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFailOverLosesOnlyTheWritesAfterDetach(t *testing.T) {
	ctx := t.Context()
	pair, link := Replicated(t)
	client, direct := Clients(t, []string{link.Addr})[0], pair.NewClient()
	defer func() { _ = direct.Close() }()

	// The second failover promotes the replica that the first one started.
	for round := range int64(2) {
		require.NoError(t, client.Incr(ctx, "kept").Err())
		require.NoError(t, pair.Sync(ctx, 0))
		require.NoError(t, pair.Detach())
		require.NoError(t, client.Set(ctx, "lost", 1, 0).Err())
		old := pair.Master()
		require.NoError(t, pair.FailOver())

		require.False(t, answers(old.Addr))
		require.Equal(t, []string{"kept"}, client.Keys(ctx, "*").Val())
		kept, err := direct.Get(ctx, "kept").Int64()
		require.NoError(t, err)
		require.Equal(t, round+1, kept)
	}
}

func TestSyncUndoesDetachAndWaitsForTheUptime(t *testing.T) {
	ctx := t.Context()
	pair, link := Replicated(t)
	client := Clients(t, []string{link.Addr})[0]
	require.NoError(t, pair.Detach())
	require.NoError(t, client.Set(ctx, "kept", 1, 0).Err())
	require.NoError(t, pair.Sync(ctx, 2*time.Second))
	require.NoError(t, pair.FailOver())

	require.Equal(t, "1", client.Get(ctx, "kept").Val())
	require.GreaterOrEqual(t, readProgress(ctx, client).uptime, 2*time.Second)
}

func TestPromotedServerRestartsEmptyAndAsAMaster(t *testing.T) {
	ctx := t.Context()
	pair, link := Replicated(t)
	client := Clients(t, []string{link.Addr})[0]
	require.NoError(t, client.Set(ctx, "old", 1, 0).Err())
	require.NoError(t, pair.Sync(ctx, 0))
	require.NoError(t, pair.FailOver())
	require.NoError(t, pair.Sync(ctx, 0))
	require.NoError(t, pair.Master().Restart())

	require.NoError(t, client.Set(ctx, "new", 1, 0).Err())
	require.NoError(t, pair.Sync(ctx, 0))
	require.NoError(t, pair.FailOver())
	require.Equal(t, []string{"new"}, client.Keys(ctx, "*").Val())
}
