/** The base of this package's errors. */
export class LockrunError extends Error {
  override name = this.constructor.name;
}

/** This is not Linux, or there is no lockrun program to run. */
export class UnavailableError extends LockrunError {}
