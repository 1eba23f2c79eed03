package format

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A change that fails this test breaks a fleet that runs two releases.
func TestStoredFormat(t *testing.T) {
	require.Equal(t, "app:job:redlock:fence{app:job}", FenceKey("app:job"))
	require.Equal(t, "app:job:redlock:queue{app:job}", QueueKey("app:job"))
	require.Equal(t, "{user}:job:redlock:fence", FenceKey("{user}:job"))
	require.Equal(t, "a}b:redlock:queue", QueueKey("a}b"))
	require.Regexp(t, `^app::redlock:wake:[0-9a-f]{32}$`, NewChannel("app:"))
	require.Regexp(t, `^[0-9a-f]{32}$`, NewToken(""))
	require.Regexp(t, `^[0-9a-f]{32}:a:b$`, NewToken("a:b"))
}

func TestTokens(t *testing.T) {
	require.NotEqual(t, NewToken("same"), NewToken("same"))
	require.Equal(t, "a:b", Owner(NewToken("a:b")))
	require.Empty(t, Owner(NewToken("")))
	require.Empty(t, Owner("user:secret"))
}

func TestBracesOnACluster(t *testing.T) {
	for name, valid := range map[string]bool{
		"plain": true, "{a}b": true, "}{a}": true, "{{a}}": true, "{}": false, "{}{a}": false, "a{": false, "a}": false,
	} {
		require.NoError(t, CheckKey("", name, false))
		require.Equal(t, valid, CheckKey("", name, true) == nil, name)
	}
}
