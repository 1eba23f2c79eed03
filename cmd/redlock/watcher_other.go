//go:build !linux

package main

import (
	"os"
	"os/exec"
	"time"
)

// Only Linux has a watcher. Elsewhere the job outlives a command that is killed or stopped.

func actAsHelper() {}

func (c *child) setDeadline(time.Time) {}

func dieOfInterrupt() {}

func reapOrphans() (stop func()) { return func() {} }

func (p program) command(env []string) *exec.Cmd {
	return &exec.Cmd{Path: p.Path, Args: p.Args, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
}
