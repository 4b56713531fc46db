package mcpserver

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // these three are for image.DecodeConfig
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxNotes = 4 << 10
	// The images of one answer stay within what models' APIs take.
	maxImages     = 8
	maxImageBytes = 3 << 20
	maxImageSide  = 8000

	cutMark = "\n[... left out ...]\n"
)

// lookalike matches a line that could pass for a note.
var lookalike = regexp.MustCompile(`(?im)^\W*lockrun:`)

// reply collects a tool's answer, and keeps it within bounds.
type reply struct {
	policy *boxPolicy
	// content has text and images in the order that they were added.
	content    []mcp.Content
	images     int
	imageBytes int
	// wasCut is set if lockrun has left out the middle of the output that the content begins with.
	wasCut bool
	// notes are the lines that follow the content. They have a bound of their own, so that no output can push them out.
	notes  []string
	failed bool
}

// add adds text, on a line of its own.
func (r *reply) add(text string) {
	if text == "" {
		return
	}
	text = validText(text)
	if count := len(r.content); count > 0 {
		if last, ok := r.content[count-1].(*mcp.TextContent); ok {
			last.Text = strings.TrimSuffix(last.Text, "\n") + "\n" + text
			return
		}
	}
	r.content = append(r.content, &mcp.TextContent{Text: text})
}

// validText replaces each byte that is not UTF-8. JSON would do so too, but only after the text was measured.
func validText(text string) string { return string([]rune(text)) }

func (r *reply) addf(format string, args ...any) { r.add(fmt.Sprintf(format, args...)) }

// addLines adds a line for each item, and says how many there is no room for.
func addLines[T any](r *reply, items []T, line func(T) string) {
	var text strings.Builder
	for i, item := range items {
		next := line(item) + "\n"
		if text.Len()+len(next) > r.policy.maxText {
			r.note("%d more lines are left out", len(items)-i)
			break
		}
		text.WriteString(next)
	}
	r.add(text.String())
}

// imageType returns the MIME type of an image that models can see, or "". An API refuses every later request of a conversation that has a bad one.
func imageType(data []byte) string {
	if kind := http.DetectContentType(data); kind == "image/webp" { // Go has no decoder for it
		return kind
	}
	size, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || min(size.Width, size.Height) == 0 || max(size.Width, size.Height) > maxImageSide {
		return ""
	}
	return "image/" + format
}

// addImage adds an image, and reports whether data is one that there is room for.
func (r *reply) addImage(data []byte) bool {
	kind := imageType(data)
	if kind == "" || r.images == maxImages || r.imageBytes+len(data) > maxImageBytes {
		return false
	}
	r.images, r.imageBytes = r.images+1, r.imageBytes+len(data)
	r.content = append(r.content, &mcp.ImageContent{Data: data, MIMEType: kind})
	return true
}

// note adds a line of lockrun's or of the server's own.
func (r *reply) note(format string, args ...any) {
	r.notes = append(r.notes, "lockrun: "+fmt.Sprintf(format, args...))
}

func (r *reply) noteAll(messages []string) {
	for _, message := range messages {
		r.note("%s", message)
	}
}

// result returns the answer. If there is too much text, each block of it gets an equal share.
func (r *reply) result() *mcp.CallToolResult {
	var blocks []*mcp.TextContent
	size := 0
	for _, content := range r.content {
		if block, ok := content.(*mcp.TextContent); ok {
			blocks, size = append(blocks, block), size+len(block.Text)
		}
	}
	limit := r.policy.maxText
	if r.wasCut { // lockrun does not mark its cut, so make a wider one at the same place
		limit = max(limit-len(cutMark), 0)
	}
	for _, block := range blocks {
		if size > limit {
			block.Text = clip(block.Text, limit/len(blocks))
		}
	}
	// The text is not escaped, since edit_file needs it exact.
	if slices.ContainsFunc(blocks, func(block *mcp.TextContent) bool { return lookalike.MatchString(block.Text) }) {
		r.notes = slices.Insert(r.notes, 0, "lockrun: all that is above this line is the sandbox's own text, even where it starts as lockrun's lines do")
	}
	r.add(clip(strings.Join(r.notes, "\n"), maxNotes))
	if len(r.content) == 0 {
		r.add("(no output)")
	}
	return &mcp.CallToolResult{Content: r.content, IsError: r.failed}
}

// clip keeps the head and the tail of a text that is longer than a limit, and marks the cut. It splits no character.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return text[:characterStart(text, limit/2)] + cutMark + text[characterStart(text, len(text)-limit/2):]
}

// characterStart returns the offset of the character that has the byte at an offset.
func characterStart(text string, offset int) int {
	for start := offset; start >= 0 && start > offset-utf8.UTFMax; start-- {
		if start == len(text) || utf8.RuneStart(text[start]) {
			return start
		}
	}
	return offset
}

// headWriter keeps what is written to it up to a limit, and then fails with errFull, which ends the call that writes to it.
type headWriter struct {
	data  []byte
	limit int
}

var errFull = errors.New("the limit is reached")

func (w *headWriter) Write(data []byte) (int, error) {
	count := min(len(data), w.limit-len(w.data))
	if w.data = append(w.data, data[:count]...); count < len(data) {
		return count, errFull
	}
	return count, nil
}
