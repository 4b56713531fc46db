package textfile

import (
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

// Name has moved.
type Name = safejson.Name

// These have moved.
var (
	Printable      = display.Printable
	PrintableJSON  = display.PrintableJSON
	QuotePath      = display.QuotePath
	AbbreviatePath = display.AbbreviatePath
	ListPaths      = display.ListPaths
	CheckJSONSize  = safejson.CheckSize
	DecodeJSON     = safejson.Decode
)
