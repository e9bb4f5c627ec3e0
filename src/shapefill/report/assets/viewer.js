// The report's 3D view. Coordinates are upright, centered and within radius 1.
"use strict";

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const canvas = document.querySelector("canvas");

function decodeArray(base64, ArrayType) {
  return new ArrayType(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
}

// Each point is a shaded sphere impostor, so that a cloud shows its depth.
const pixelsPerUnit = { value: 1 };
function createPointMaterial(radius) {
  return new THREE.ShaderMaterial({
    vertexColors: true,
    uniforms: { radius: { value: radius }, pixelsPerUnit },
    vertexShader: `
      uniform float radius, pixelsPerUnit;
      varying vec3 pointColor;
      void main() {
        vec4 viewPosition = modelViewMatrix * vec4(position, 1.0);
        pointColor = color;
        gl_PointSize = max(1.5, 2.0 * radius * pixelsPerUnit / -viewPosition.z);
        gl_Position = projectionMatrix * viewPosition;
      }`,
    fragmentShader: `
      varying vec3 pointColor;
      void main() {
        vec2 offset = 2.0 * gl_PointCoord - 1.0;
        if (dot(offset, offset) > 1.0) discard;
        vec3 normal = vec3(offset, sqrt(1.0 - dot(offset, offset)));
        gl_FragColor = vec4(pointColor * (0.55 + 0.5 * dot(normal, vec3(-0.3, -0.4, 0.87))), 1.0);
      }`,
  });
}

function createObject(layer) {
  const geometry = new THREE.BufferGeometry();
  const positions = Float32Array.from(decodeArray(layer.points, Int16Array), (value) => value * layer.quantizationStep);
  geometry.setAttribute("position", new THREE.BufferAttribute(positions, 3));
  if (!layer.faces) return new THREE.Points(geometry, createPointMaterial(layer.pointRadius));
  geometry.setIndex(new THREE.BufferAttribute(decodeArray(layer.faces, Uint32Array), 1));
  geometry.computeVertexNormals();
  const material = new THREE.MeshLambertMaterial({ vertexColors: true, side: THREE.DoubleSide });
  return new THREE.Mesh(geometry, material);
}

// A texture's coordinates belong to the corners of faces, so its mesh shares no vertices.
function createTexturedMesh(layer, onLoad) {
  const geometry = createObject(layer).geometry.toNonIndexed();
  geometry.setAttribute("uv", new THREE.BufferAttribute(decodeArray(layer.uv, Float32Array), 2));
  const map = new THREE.TextureLoader().load(`data:image/jpeg;base64,${layer.image}`, onLoad);
  map.wrapS = map.wrapT = THREE.RepeatWrapping;
  return new THREE.Mesh(geometry, new THREE.MeshLambertMaterial({ map, side: THREE.DoubleSide }));
}

function startViewer() {
  const renderer = new THREE.WebGLRenderer({ canvas, antialias: true, alpha: true });
  renderer.outputColorSpace = "srgb-linear"; // the colors are display values: no conversion
  const camera = new THREE.PerspectiveCamera(30, 1, 0.05, 100);
  camera.up.set(0, 0, 1);
  camera.position.set(...data.viewDirection).multiplyScalar(4.2);
  const light = new THREE.DirectionalLight(0xffffff, 2.1);
  light.position.set(-1.5, 2, 0);
  const scene = new THREE.Scene().add(camera.add(light), new THREE.AmbientLight(0xffffff, 1.2));
  const renderScene = () => renderer.render(scene, camera);
  new THREE.OrbitControls(camera, canvas).addEventListener("change", renderScene);

  const objectsByLayer = new Map(); // filled on first use
  function showLayer(layer, colorMode) {
    const isTextured = colorMode === "appearance" && Boolean(layer.image);
    const key = isTextured ? layer.colors : layer;
    if (!objectsByLayer.has(key)) {
      objectsByLayer.set(key, isTextured ? createTexturedMesh(layer, renderScene) : createObject(layer));
    }
    const object = objectsByLayer.get(key);
    if (!isTextured) {
      const colors = decodeArray(layer.colors[colorMode], Uint8Array);
      object.geometry.setAttribute("color", new THREE.BufferAttribute(colors, 3, true));
    }
    object.visible = true;
    scene.add(object);
  }

  function updateLayers() {
    const colorMode = getElement("color-mode").value;
    objectsByLayer.forEach((object) => (object.visible = false));
    if (getElement("show-scan").checked) showLayer(data.scan, "uniform");
    if (getElement("show-clutter").checked) showLayer(data.clutter, "uniform");
    if (getElement("show-completion").checked) showLayer(data.completions[getElement("sample").value], colorMode);
    for (const mode of ["uncertainty", "source", "label"]) getElement(`${mode}-legend`).hidden = mode !== colorMode;
    renderScene();
  }

  function resizeCanvas() {
    renderer.setPixelRatio(devicePixelRatio);
    renderer.setSize(canvas.clientWidth, canvas.clientHeight, false);
    camera.aspect = canvas.clientWidth / canvas.clientHeight;
    camera.zoom = Math.min(1, camera.aspect);
    camera.updateProjectionMatrix();
    pixelsPerUnit.value = (camera.projectionMatrix.elements[5] * canvas.height) / 2;
    renderScene();
  }

  document.querySelector("aside").addEventListener("change", updateLayers);
  addEventListener("resize", resizeCanvas);
  resizeCanvas();
  updateLayers();
}

data.completions.forEach((_, index) => {
  getElement("sample").add(new Option(index ? `Sample ${index}` : "Best estimate", index));
});
for (const colorMode of Object.keys(data.completions[0].colors)) {
  getElement("color-mode").add(new Option(`Color by ${colorMode}`, colorMode));
}
// The scan's points would cover the surface that these modes are for.
getElement("color-mode").addEventListener("change", ({ target }) => {
  if (["source", "appearance"].includes(target.value)) getElement("show-scan").checked = false;
});
if (!data.clutter.points) getElement("show-clutter").parentElement.style.display = "none";
try {
  startViewer();
} catch (error) {
  getElement("hint").textContent = `The 3D view needs WebGL. ${error.message}`;
}
