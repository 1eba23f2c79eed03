//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock"
)

// json runs the command, checks its status, and decodes its output.
func (f fleet) json(line string, status int) (object map[string]any) {
	f.t.Helper()
	require.NoError(f.t, json.Unmarshal([]byte(f.start(line).exits(status).stdout()), &object))
	return object
}

// first returns the first object of the list under key.
func first(object map[string]any, key string) map[string]any {
	return object[key].([]any)[0].(map[string]any)
}

// hasFieldsOf fails when the library's type gains a field that the JSON lacks.
func hasFieldsOf[T any](t *testing.T, object map[string]any) {
	t.Helper()
	var want []string
	for field := range reflect.TypeFor[T]().Fields() {
		name := strings.ToLower(regexp.MustCompile(`\B[A-Z]`).ReplaceAllString(field.Name, "_$0"))
		if field.Type == reflect.TypeFor[time.Duration]() {
			name += "_ms"
		}
		if field.IsExported() {
			want = append(want, name)
		}
	}
	assert.ElementsMatch(t, want, slices.Collect(maps.Keys(object)))
}

func TestCheck(t *testing.T) {
	f := newFleet(t)
	report := f.json("check -guard off -json", 0)
	node := first(report, "nodes")
	hasFieldsOf[redlock.Report](t, report)
	hasFieldsOf[redlock.NodeReport](t, node)
	hasFieldsOf[redlock.Problem](t, first(node, "problems"))
	assert.Equal(t, []any{}, report["problems"])
	assert.Subset(t, node, map[string]any{"addr": f.servers[0].Addr, "usable": true})
	assert.Positive(t, node["round_trip_ms"])
	assert.Less(t, node["round_trip_ms"], 500.0) // or it would not be usable
	assert.NotEmpty(t, node["version"])
	assert.Equal(t, "persistence", first(node, "problems")["kind"])

	f.servers[0].Kill()
	f.servers[1].Kill()
	p := f.start("check -guard off").exits(69)
	assert.Contains(t, p.stdout(), "1 of 3 nodes usable")
	assert.Contains(t, p.stderr(), "no quorum")
}

func TestInspect(t *testing.T) {
	f := newFleet(t)
	holder := f.hold("-prefix app: -ttl 1h job")
	host, err := os.Hostname()
	require.NoError(t, err)
	owner := fmt.Sprintf("%s:%d", host, holder.cmd.Process.Pid)

	assert.Contains(t, f.start("inspect -prefix app: job").exits(0).stdout(), fmt.Sprintf("held by %q", owner))
	assert.Equal(t, false, f.json("inspect -json job", 0)["held"])
	status := f.json("inspect -prefix app: -json job", 0)
	hasFieldsOf[redlock.Status](t, status)
	hasFieldsOf[redlock.NodeStatus](t, first(status, "nodes"))
	assert.Subset(t, status, map[string]any{"name": "job", "held": true, "owner": owner, "readers": false, "stuck": false})
	assert.InDelta(t, time.Hour.Milliseconds(), status["remaining_ms"], 60_000)

	f.do("set", "data", "for ever")
	status = f.json("inspect -json data", 0)
	assert.Subset(t, status, map[string]any{"stuck": true, "remaining_ms": -1.0})
	assert.Subset(t, first(status, "nodes"), map[string]any{"state": "no expiry", "remaining_ms": -1.0, "err": ""})

	f.servers[0].Kill()
	f.servers[1].Kill()
	node := first(f.json("inspect -json job", 69), "nodes")
	assert.Equal(t, "unknown", node["state"])
	assert.NotEmpty(t, node["err"])
}

func TestCheckStrict(t *testing.T) {
	f := newFleet(t)
	f.start("check -strict").exits(0)
	f.start("check -strict -nodes", f.servers[0].Addr).exits(0) // too few nodes give no second holder
	assert.Contains(t, f.start("check -strict -guard off").exits(78).stderr(), "persistence")
	assert.Contains(t, f.start("check -strict -nodes", f.nodes+","+strings.Replace(f.servers[0].Addr, "127.0.0.1", "localhost", 1)).exits(78).stderr(), "duplicate")

	f.do("config", "set", "maxmemory", "1gb")
	f.do("config", "set", "maxmemory-policy", "allkeys-lru")
	f.start("check").exits(0)
	assert.Equal(t, "eviction", first(first(f.json("check -strict -json", 78), "nodes"), "problems")["kind"])

	f.servers[0].Kill()
	f.servers[1].Kill()
	f.start("check -strict").exits(69)
}

func TestInspectOfASemaphorePointsToList(t *testing.T) {
	f := newFleet(t)
	f.hold("-permits 1 pool")
	assert.Contains(t, f.start("inspect pool").exits(0).stdout(), "redlock list shows its permits")
}

func TestList(t *testing.T) {
	f := newFleet(t)
	assert.Equal(t, "[]\n", f.start("list -json").exits(0).stdout())
	f.env = []string{"REDLOCK_PREFIX=app:"}
	f.hold("-owner alpha -ttl 1h job")
	f.start("run -ttl 1h job -- true").says("waiting")
	f.hold("-read -ttl 1h data")
	f.hold("-permits 3 pool")
	f.hold("-permits 3 pool")
	f.start("run -owner beta -min-hold 1h daily -- true").exits(0)
	f.hold("-owner gamma -ttl 1h hung")
	f.start("revoke hung").exits(0)
	f.start("run -min-hold 1h -owner", "a\tb\n", "\x1b[2J\xff", "--", "true").exits(0)

	text := f.start("list").exits(0).stdout()
	text = regexp.MustCompile(`59m\S+|1h0m0s`).ReplaceAllString(text, "1h")
	assert.Equal(t, `NAME KIND OWNER LEFT WAITERS
"\x1b[2J\xff" min-hold "a\tb\n" 1h 0
"daily" min-hold "beta" 1h 0
"data" readers - 1h 0
"hung" revoked "gamma" 1h 0
"job" mutex "alpha" 1h 1
"pool" permits:2 - - 0
`, regexp.MustCompile(" +").ReplaceAllString(text, " "))

	for prefix, want := range map[string]map[string]any{
		"j":   {"name": "job", "waiters": 1.0},
		"dai": {"name": "daily", "min_hold": true},
		"h":   {"name": "hung", "revoked": true},
		"p":   {"name": "pool", "permits": 2.0},
	} {
		var found []map[string]any
		require.NoError(t, json.Unmarshal([]byte(f.start("list -json", prefix).exits(0).stdout()), &found))
		require.Len(t, found, 1)
		assert.Subset(t, found[0], want)
	}

	f.servers[0].Kill()
	f.servers[1].Kill()
	f.start("list").fails(69, "no quorum")
}

func TestNamesAndOwnersCannotActOnATerminal(t *testing.T) {
	f := newFleet(t)
	const text = "é\x1b\x7f\u009b\u202e\U000e0041"
	f.start("run -min-hold 1h -owner", text, text, "--", "true").exits(0)
	for _, line := range []string{"list", "list -json", "inspect", "inspect -json"} {
		assert.Regexp(t, `^[ -~é\n]*é[ -~é\n]*$`, f.start(line, text).exits(0).stdout(), line)
	}
	assert.Subset(t, f.json("inspect -json "+text, 0), map[string]any{"name": text, "owner": text})
}

func TestRevoke(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" -owner alpha job", stubborn)
	next := f.start("run job -- sh -c", fmt.Sprintf("! kill -0 %d", holder.pids()[1]))
	assert.Regexp(t, `^revoked "job" from "alpha"; it comes free in \S+s\n$`, f.start("revoke job").exits(0).stdout())
	assert.Contains(t, holder.exits(70).stderr(), "lost")
	next.exits(0)
	assert.Contains(t, f.start("revoke job").exits(0).stdout(), `nobody holds "job"`)

	f.start("run -owner beta -min-hold 1h daily -- true").exits(0)
	assert.Contains(t, f.start("revoke daily").exits(0).stdout(), `ended the minimum hold of "daily" by "beta"`)
	f.start("run -wait 0 daily -- true").exits(0)
}

func TestRevokeOfWhatItCannotFree(t *testing.T) {
	f := newFleet(t)
	f.hold("-read data")
	f.start("revoke data").fails(64, "readers")
	f.hold("-permits 1 pool")
	assert.Contains(t, f.start("revoke pool").exits(0).stdout(), "permits cannot be revoked")
	f.do("set", "text", "no lock")
	f.start("revoke text").fails(75, "no lock")

	f.servers[0].Kill()
	f.servers[1].Kill()
	f.start("revoke job").fails(69, "no quorum")
}
