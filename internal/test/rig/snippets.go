package rig

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// MatchSnippets checks that each Go snippet of a Markdown page is in one of the source files, but
// for white space. It returns how many snippets the page has, and how many examples the files.
func MatchSnippets(t *testing.T, pagePath string, sourcePaths ...string) (snippets, examples int) {
	t.Helper()
	page, err := os.ReadFile(pagePath)
	require.NoError(t, err)
	var source []byte
	for _, path := range sourcePaths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		source = append(source, text...)
	}
	flat := func(code string) string { return strings.Join(strings.Fields(code), " ") }

	blocks := strings.Split(string(page), "```go")[1:]
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		code, _, _ := strings.Cut(block, "```")
		assert.True(t, strings.Contains(flat(string(source)), flat(code)), "not in %s:%s", sourcePaths, code)
	}
	return len(blocks), strings.Count(string(source), "\nfunc Example")
}
