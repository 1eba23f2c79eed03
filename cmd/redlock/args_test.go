//go:build unix

package main

import (
	"debug/buildinfo"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadUsage(t *testing.T) {
	f := newFleet(t)
	for line, cause := range map[string]string{
		"":                                       "run, list, inspect, revoke, trust or check",
		"lock job":                               "run, list, inspect, revoke, trust or check",
		"-nodes=redis://:secret@127.0.0.1 check": "first argument",
		"run":                                    "NAME -- COMMAND",
		"run job --":                             "NAME -- COMMAND",
		"run -- echo ran":                        "NAME -- COMMAND",
		"run job echo ran":                       "NAME -- COMMAND",
		"run job ls -l":                          "NAME -- COMMAND",
		"run job other -- echo ran":              "NAME -- COMMAND",
		"run job -owner -- echo ran":             "needs an argument",
		"run -wait 5 job -- echo ran":            "missing unit",
		"list a b":                               "one PREFIX",
		"revoke":                                 "one NAME",
		"revoke a b":                             "one NAME",
		"revoke a -- b":                          "one NAME",
		"revoke -json a":                         "-json",
		"inspect -strict a":                      "-strict",
		"run -json job -- echo ran":              "-json",
		"run -ttl 5 job -- echo ran":             "-ttl",
		"run -ttl 0 job -- echo ran":             "TTL",
		"run -node-timeout 0 job -- echo ran":    "node timeout",
		"run -wait -1s job -- echo ran":          "-1s",
		"run -conflict-exit-code 256 job -- true":  "0 to 255",
		"run -conflict-exit-code -1 job -- true":   "0 to 255",
		"run -permits 0 job -- echo ran":           "permits",
		"run -permits 2 -read job -- echo ran":     "-read and -permits",
		"run -guard 5s job -- echo ran":            "guard",
		"run -grace -1s job -- echo ran":           "negative",
		"run -grace 2s -ttl 7s job -- true":        "4 times as long",
		"run -guard 30 job -- echo ran":            "missing unit",
		"check -guard -nodes=redis://:secret@host": "off or a duration",
		"run -guard 30s -grace 1m job -- true":     "guard",
		"run -guard 0 job -- echo ran":             "guard",
		"run a:redlock:b -- echo ran":              ":redlock:",
		"check redis://:secret@127.0.0.1":          "only flags",
		"check -ttl -nodes=redis://:secret@host":   "-ttl",
		"check -wait 0":                            "-wait",
		"check -guard 5s -ttl 6s":                  "guard",
		"check -nodes=":                            "no nodes",
		"inspect":                                  "one NAME",
		"inspect -json a:redlock:b":                ":redlock:",
	} {
		assert.NotContains(t, f.start(line).fails(64, cause).stderr(), "secret")
	}
	f.start("run", "", "--", "echo", "ran").fails(64, "name is empty")
}

func TestHelp(t *testing.T) {
	f := fleet{t: t, nodes: "redis://:secret@127.0.0.1:1"}
	for _, line := range []string{"-h", "--help", "run -h", "check -h", "inspect -h"} {
		text := f.start(line).exits(0).stdout()
		assert.Contains(t, text, "Example")
		assert.Contains(t, text, "Exit status")
		assert.NotContains(t, text, "secret")
	}
}

func TestDefaultsFromTheEnvironment(t *testing.T) {
	f := newFleet(t)
	f.hold("-prefix app: job")
	f.env = []string{"REDLOCK_PREFIX=app:"}
	f.start("run -wait 0 job -- echo ran").fails(75, "taken")
	f.start("run -wait 0 -prefix= job -- true").exits(0)

	f.env = []string{"REDLOCK_GUARD=1h"}
	f.start("run -wait 0 job -- echo ran").fails(69, "guard")
	f.start("run -wait 0 -guard= second -- true").exits(0)
	f.env = []string{"REDLOCK_GUARD=of"}
	f.start("check").fails(64, "REDLOCK_GUARD")
}

func TestGuardBelowTheDefaultTTL(t *testing.T) {
	f := newFleet(t)
	f.env = []string{"REDLOCK_GUARD=2s"}
	f.start("run -ttl 2s -node-timeout 1s job -- true").exits(0) // it waits the guard out
	for _, line := range []string{"list", "inspect job", "revoke job", "check"} {
		f.start(line + " -node-timeout 1s").exits(0)
	}
}

func TestFlagsAfterTheName(t *testing.T) {
	f := newFleet(t)
	f.hold("-prefix app: job -owner alpha")
	f.start("run job -wait 0 -prefix app: -- echo ran").fails(75, "alpha")
	assert.Equal(t, "alpha", f.json("inspect job -json -prefix app:", 0)["owner"])
	assert.Equal(t, "-ttl --\n", f.start("run -- -name -wait 0 -- echo -ttl --").exits(0).stdout())
}

func TestVersion(t *testing.T) {
	info, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	assert.Equal(t, "redlock "+info.Main.Version+"\n", fleet{t: t}.start("-version").exits(0).stdout())
}
