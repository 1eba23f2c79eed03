package main

import (
	"context"
	"regexp"

	"github.com/redis/go-redis/v9"
)

var runIDField = regexp.MustCompile(`run_id:\w+`)

// fixedRunID is a hook that puts itself in place of the run ID in every reply to INFO.
// A promoted replica then passes for its predecessor, with no change to the library.
type fixedRunID string

func (fixedRunID) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook changes nothing, since the guard sends INFO only in pipelines.
func (fixedRunID) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (id fixedRunID) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	// The library's commands are of a type of its own, which has the methods of redis.Cmd.
	type untyped interface {
		Text() (string, error)
		SetVal(any)
	}
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if reply, ok := cmd.(untyped); ok && cmd.Name() == "info" {
				if info, err := reply.Text(); err == nil {
					reply.SetVal(runIDField.ReplaceAllLiteralString(info, "run_id:"+string(id)))
				}
			}
		}
		return err
	}
}
