package event

// GitConfigInvalid reports a syntax error in one of the caller's git config files.
type GitConfigInvalid struct{ Path string }

func (e GitConfigInvalid) Message() string {
	return e.Path + " has a syntax error, so git inside lacks the settings after it"
}

// GitFileNotShared reports a file that git's config names, and that is left out because a sandbox may have chosen it.
type GitFileNotShared struct{ Path string }

func (e GitFileNotShared) Message() string {
	return "git inside does without " + e.Path + ", since a file in a shared path names it; share it with -r"
}

// MiseConfigInvalid reports a mise config file that cannot be parsed.
type MiseConfigInvalid struct{ Path, ParseError string }

func (e MiseConfigInvalid) Message() string {
	return "mise inside ignores the versions in " + e.Path + ": " + e.ParseError
}

// VenvLinkLeadsOutside reports a virtual environment that is a link to a directory outside the shares.
type VenvLinkLeadsOutside struct{ Venv, Target string }

func (e VenvLinkLeadsOutside) Message() string {
	return "uv may replace " + e.Venv + ", which leads outside the shared paths; share it with -w " + e.Target
}

// VenvPythonNotShared reports a virtual environment whose interpreter the sandbox cannot see.
type VenvPythonNotShared struct{ Venv, Python string }

func (e VenvPythonNotShared) Message() string {
	return "uv may replace " + e.Venv + ", whose Python is outside the shared paths; share the installation of " + e.Python + " with -r"
}
