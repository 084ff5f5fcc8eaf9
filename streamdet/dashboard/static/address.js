// The URL fragment holds all view state, so that links, reloads and the back button reproduce a view.
// docs/dashboards.md lists the parameters.

const getAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function formatQuery(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => isPresent(value) && value !== ""));
}

const formatAddress = (address) => `#${formatQuery(address)}`;

// Changes parameters without adding a history entry or firing `hashchange`.
function updateAddress(changes) {
  history.replaceState(null, "", formatAddress({ ...getAddress(), ...changes }));
}

// The overview's filters. Links to a stream carry them, so that "All streams" restores them.
const getFilters = ({ search, state }) => ({ search, state });

function getZoomRange() {
  const { from, to } = getAddress();
  return Number(from) < Number(to) ? [Number(from), Number(to)] : null;
}
