/* A PJRT plugin exports one function. Anything more could collide with another plugin in the process. */
{
  global:
    GetPjrtApi;
  local:
    *;
};
